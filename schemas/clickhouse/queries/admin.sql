-- name: applied_so_far
SELECT uniqExact(delivery_id) AS applied
FROM event_rows
WHERE type IN ('Replayed', 'Reassigned', 'Discarded', 'MarkedSent') AND at >= {since:Int64}
    AND JSONExtractString(details, 'command_id') = {command_id:String}

-- name: forwarded_since
-- The copy is written before the link to it, and may be all that there is.
SELECT DISTINCT if(type = 'Forwarded', delivery_id, forwarded_from) AS original FROM event_rows
WHERE (type = 'Forwarded' OR (type = 'DeliveryRequested' AND forwarded_from != ''))
    AND queue = {queue:String} AND at >= {since:Int64}

-- name: forwarded_to
SELECT delivery_id, arraySort(groupUniqArray(queue)) AS queues
FROM delivery_events
WHERE delivery_id IN {ids:Array(String)} AND type = 'Forwarded'
GROUP BY delivery_id

-- name: unknown_with_feedback
-- Any word from the provider about an email shows that it took it.
SELECT delivery_id, shard FROM deliveries
WHERE delivery_id IN (SELECT delivery_id FROM event_rows WHERE type = 'Failed' AND reason = 'outcome_unknown')
    AND state = 'failed' AND reason = 'outcome_unknown' AND feedback != ''
LIMIT {limit:UInt32}

-- name: erased
SELECT DISTINCT delivery_id FROM event_rows WHERE type = 'Erased'

-- name: longest_delay
SELECT max(JSONExtractInt(details, 'delay_ms')) AS ms FROM event_rows
WHERE type = 'Deferred' AND delivery_id IN {ids:Array(String)}
