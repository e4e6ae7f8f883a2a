-- Ids from `low` up to but not including `high` are a span. No query here holds more than one.
-- `$lead` picks events of which every wanted delivery has one.

-- name: span_edge
SELECT DISTINCT delivery_id FROM event_rows WHERE $in_span AND $lead
ORDER BY delivery_id $direction
LIMIT 1 OFFSET {size:UInt32}

-- name: first_ids
-- An id can come twice. DISTINCT would make this many times slower.
SELECT delivery_id FROM event_rows WHERE $in_span AND $lead ORDER BY delivery_id $direction LIMIT {size:UInt32}

-- name: in_span
delivery_id >= {low:String} AND delivery_id < {high:String}

-- name: in_ids
delivery_id IN {ids:Array(String)}

-- name: among_deliveries
$in_span AND delivery_id IN (SELECT delivery_id FROM deliveries WHERE $conditions)

-- name: has_lead
delivery_id IN (SELECT delivery_id FROM event_rows WHERE $in_span AND $lead)

-- name: first_references
SELECT delivery_id, JSONExtractString(details, 'repeats') AS repeats FROM event_rows FINAL
WHERE type = 'DeliveryRequested' AND delivery_id IN {ids:Array(String)}

-- name: forms_by_reference
SELECT reference, delivery_id, accepted_at, queue, state FROM deliveries
WHERE delivery_id IN (
    SELECT delivery_id FROM event_rows
    WHERE type = 'DeliveryRequested' AND reference IN {references:Array(String)} AND link = ''
)
ORDER BY delivery_id

-- name: find
SELECT * FROM deliveries WHERE $conditions ORDER BY delivery_id $direction LIMIT {limit:UInt32}
SETTINGS max_threads = $threads

-- name: count
SELECT count() AS count FROM deliveries WHERE $conditions

-- name: count_requests
-- For a `$lead` that alone decides. It holds no rows, so it needs no span.
SELECT count() AS count FROM event_rows FINAL WHERE $lead AND standing != 'void'
SETTINGS max_threads = 2

-- name: check_sql
SELECT
    formatQuery({sql:String}) AS canonical,
    normalizeQuery(canonical) AS words,
    (SELECT groupArray(lower(name)) FROM system.table_functions) AS table_functions

-- name: delivery_columns
DESCRIBE deliveries
