-- name: event_columns
SELECT name FROM system.columns
WHERE database = currentDatabase() AND table = 'event_rows' AND default_kind = ''

-- name: last_batch
SELECT greatest(
    (SELECT max(batch) FROM event_rows),
    (SELECT max(batch) FROM notice_rows),
    (SELECT max(batch) FROM definition_rows),
    (SELECT max(serial) FROM marks WHERE name = 'projector')
) AS batch

-- name: read_mark
SELECT serial, document FROM marks WHERE name = {name:String} ORDER BY serial DESC LIMIT 1

-- name: advance_mark
-- Fails if the store has lost the previous mark, for then it has lost the rows before it too.
INSERT INTO marks
SELECT 'projector', {serial:Int64} + throwIf(max(serial) < {previous:Int64}, 'rows were lost'), {document:String}
FROM marks WHERE name = 'projector'

-- name: admitted
-- Emergencies, and what a worker links to them, are admitted out of turn and say nothing of the forms before them.
SELECT shard, max(offset) + 1 AS next
FROM event_rows
WHERE type = 'DeliveryRequested' AND standing = 'logged' AND batch > {after:Int64} AND at > {since:Int64}
    AND hazard = '' AND cause = '' AND queue NOT IN (SELECT queue FROM queues WHERE priority = 0)
GROUP BY shard

-- name: definitions_since
SELECT kind, document FROM definition_rows FINAL WHERE batch > {since:Int64}

-- name: last_pauses
SELECT series, type, argMax(document, at) AS document
FROM notice_rows
WHERE startsWith(series, 'pauses/') AND at > {since:Int64}
GROUP BY series, type

-- name: events_not_rewritten
SELECT count() AS count
FROM event_rows FINAL
WHERE standing = 'logged' AND shard = {shard:UInt16} AND batch > {since:Int64} AND batch <= {before:Int64}

-- name: events_last_lost
SELECT max(at) AS at
FROM notice_rows
WHERE series = 'LogDamaged' AND has(JSONExtract(document, 'topics', 'Array(String)'), 'events')

-- name: waiting_shards
SELECT DISTINCT shard
FROM event_rows FINAL
WHERE type = 'DeliveryRequested' AND standing = 'waiting' AND batch <= {before:Int64}

-- name: still_waiting
SELECT *
FROM event_rows FINAL
WHERE type = 'DeliveryRequested' AND standing = 'waiting' AND batch <= {before:Int64}
    AND shard = {shard:UInt16} AND delivery_id > {after:String}
ORDER BY delivery_id
LIMIT {limit:UInt32}

-- name: open_and_not_rewritten
WITH stale AS (
    SELECT *
    FROM event_rows FINAL
    WHERE type = 'DeliveryRequested' AND standing = 'logged' AND batch > {since:Int64} AND batch <= {before:Int64}
        AND shard = {shard:UInt16} AND delivery_id > {after:String}
)
SELECT *
FROM stale
WHERE delivery_id IN (
    SELECT delivery_id
    FROM deliveries
    WHERE delivery_id IN (SELECT delivery_id FROM stale) AND state NOT IN {final:Array(String)}
)
ORDER BY delivery_id
LIMIT {limit:UInt32}

-- name: void_unreadable
INSERT INTO event_rows (delivery_id, type, standing, batch)
SELECT delivery_id, type, 'void', {batch:Int64}
FROM event_rows
WHERE type = 'DeliveryRequested' AND standing = 'waiting'
    AND shard = {shard:UInt16} AND offset IN {offsets:Array(Int64)}

-- name: drop_older
ALTER TABLE $table DELETE WHERE batch <= $batch AND NOT ($kept)

-- name: unfinished_drops
SELECT latest_fail_reason AS failure FROM system.mutations WHERE database = currentDatabase() AND NOT is_done

-- name: next_generation
INSERT INTO marks SELECT 'generation', max(serial) + 1, '' FROM marks WHERE name = 'generation'
