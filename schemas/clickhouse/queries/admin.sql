-- name: applied_so_far
SELECT uniqExact(delivery_id) AS applied
FROM event_rows
WHERE type IN ('Replayed', 'Reassigned', 'Discarded', 'MarkedSent') AND at >= {since:Int64}
    AND JSONExtractString(details, 'command_id') = {command_id:String}

-- name: copies
-- A copy is written before the link to it, and may be all that there is.
-- What a worker links, such as an escalation, is written together with its link.
WITH requested AS (
    SELECT DISTINCT delivery_id, queue AS first_queue FROM event_rows
    WHERE type = 'DeliveryRequested' AND link IN ('forward', 'copy', 'escalation')
)
SELECT
    delivery_id, forwarded_from, first_queue, queue, state, feedback,
    delivery_id IN (
        SELECT ref FROM event_rows
        WHERE type = 'Forwarded' OR (type = 'Linked' AND (cause != 'forward' OR reason = 'disowned'))
    ) AS linked
FROM (
    SELECT delivery_id, forwarded_from, queue, state, feedback FROM deliveries
    WHERE delivery_id IN (SELECT delivery_id FROM requested)
) AS d
JOIN requested USING delivery_id

-- name: forward_links
SELECT DISTINCT ref FROM event_rows WHERE type = 'Forwarded' AND delivery_id IN {ids:Array(String)}

-- name: discarded_junk
SELECT DISTINCT delivery_id FROM event_rows
WHERE type = 'Discarded' AND at >= {since:Int64}
    AND (delivery_id, seq - 1) IN (SELECT delivery_id, seq FROM event_rows WHERE type = 'Quarantined')

-- name: ever_in_doubt
SELECT DISTINCT delivery_id FROM event_rows
WHERE delivery_id IN {ids:Array(String)} AND (reason = 'outcome_unknown' OR JSONExtractBool(details, 'in_doubt'))

-- name: unknown_with_feedback
-- Any word from the provider about an email shows that it took it. So does a `Sent` that only the audit still has.
SELECT delivery_id, shard FROM deliveries
WHERE delivery_id IN (SELECT delivery_id FROM event_rows WHERE type = 'Failed' AND reason = 'outcome_unknown')
    AND state = 'failed' AND reason = 'outcome_unknown' AND (feedback != '' OR sent_at IS NOT NULL)
LIMIT {limit:UInt32}

-- name: erased
SELECT DISTINCT delivery_id FROM event_rows WHERE type = 'Erased'
