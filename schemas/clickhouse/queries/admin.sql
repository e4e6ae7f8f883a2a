-- name: applied_so_far
SELECT uniqExact(delivery_id) AS applied
FROM event_rows
WHERE type IN ('Replayed', 'Reassigned', 'Discarded', 'MarkedSent') AND at >= {since:Int64}
    AND JSONExtractString(details, 'command_id') = {command_id:String}

-- name: forwards
-- The copy is written before the link to it, and may be all that there is. It is later than the original.
SELECT delivery_id FROM event_rows
WHERE (type = 'Forwarded' AND delivery_id = {id:String} AND queue = {queue:String})
    OR (type = 'DeliveryRequested' AND at >= {since:Int64} AND forwarded_from = {id:String} AND queue = {queue:String})
LIMIT 1

-- name: unknown_with_feedback
-- Any word from the provider about an email shows that it took it.
SELECT delivery_id, shard FROM deliveries
WHERE delivery_id IN (SELECT delivery_id FROM event_rows WHERE type = 'Failed' AND reason = 'outcome_unknown')
    AND state = 'failed' AND reason = 'outcome_unknown' AND feedback != ''
LIMIT {limit:UInt32}

-- name: expired_quarantine
SELECT delivery_id, shard FROM deliveries
WHERE delivery_id IN (
        SELECT delivery_id FROM event_rows
        WHERE type = 'Quarantined' AND at < {before:Int64} AND delivery_id NOT IN (
            SELECT delivery_id FROM event_rows WHERE type IN ('Discarded', 'Replayed', 'Reassigned'))
        LIMIT {limit:UInt32})
    AND state = 'quarantined'

-- name: erased_but_kept
SELECT delivery_id, shard, toUnixTimestamp64Milli(updated_at) AS updated FROM deliveries
WHERE delivery_id IN (SELECT delivery_id FROM event_rows WHERE type = 'Erased')
    AND state NOT IN ('sent', 'discarded')
