-- name: events_of
SELECT *, state, due, link, feedback_weight FROM event_rows FINAL
WHERE delivery_id IN {ids:Array(String)}

-- name: notices_during
-- With the last notice of each series from before the start, which was still in force.
SELECT type, document FROM
(
    SELECT type, document, at, position FROM notice_rows
    WHERE series IN {series:Array(String)} AND at BETWEEN {start:Int64} AND {end:Int64}
    UNION ALL
    SELECT type, document, at, position FROM notice_rows
    WHERE (series, at) IN (
        SELECT series, max(at) FROM notice_rows
        WHERE series IN {series:Array(String)} AND at < {start:Int64}
        GROUP BY series
    )
)
ORDER BY at, position

-- name: queue_definitions
SELECT document FROM definition_rows FINAL WHERE kind = 'QueueDefinition'

-- name: last_served
SELECT greatest(
    (SELECT max(at) FROM event_rows WHERE seq > 0 AND shard = {shard:UInt16} AND at >= {start:Int64}),
    (SELECT max(at) FROM notice_rows WHERE series = {series:String})
) AS at

-- name: revision
SELECT * FROM revisions WHERE revision = {revision:String} ORDER BY kind DESC LIMIT 1
