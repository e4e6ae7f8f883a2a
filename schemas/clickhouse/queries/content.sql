-- What retention, erasure and legal holds ask of the audit.

-- name: legal_holds
SELECT delivery_id, max(at) AS since, argMax(ref, at) AS latest_ref, argMax(shard, at) AS latest_shard,
    argMax(JSONExtractString(details, 'actor'), at) AS actor,
    argMax(JSONExtractString(details, 'note'), at) AS note,
    argMax(type, at) = 'LegalHoldPlaced' AS is_held
FROM event_rows WHERE type IN ('LegalHoldPlaced', 'LegalHoldReleased')
GROUP BY delivery_id

-- name: erasure_receipts
SELECT JSONExtractString(document, 'receipt') AS receipt FROM notice_rows FINAL
WHERE series = 'ErasureRecorded' AND {id:String} IN ('', JSONExtractString(document, 'receipt_id'))
ORDER BY at DESC

-- name: held_erasures
SELECT JSONExtractString(document, 'actor') AS actor, JSONExtractString(document, 'note') AS note,
    JSONExtract(document, 'held', 'Array(String)') AS held
FROM notice_rows FINAL WHERE series = 'ErasureRecorded' AND notEmpty(held)
ORDER BY at

-- name: erased_since
SELECT DISTINCT delivery_id FROM event_rows WHERE type = 'Erased' AND at >= {since:Int64}

-- name: repeats_of
SELECT DISTINCT ref FROM event_rows WHERE type = 'Duplicate' AND delivery_id IN {ids:Array(String)}

-- name: forwards_of
-- From the copy's own record, since a crash can come between writing a forward and linking it.
SELECT DISTINCT delivery_id FROM event_rows
WHERE type = 'DeliveryRequested' AND forwarded_from IN {ids:Array(String)}

-- name: reassigned
SELECT delivery_id, argMax(queue, seq) AS queue FROM event_rows WHERE type = 'Reassigned' GROUP BY delivery_id

-- name: longest_wait
-- A deadline waits in the delay tiers too, with its form's content.
SELECT max(greatest(JSONExtractInt(details, 'delay_ms'), JSONExtractInt(details, 'within_ms'))) AS ms
FROM event_rows WHERE type IN ('Deferred', 'DeadlineSet') AND delivery_id IN {ids:Array(String)}
