-- What the audit holds, so that a filter can be compared with it as people type.

-- name: held_words
SELECT DISTINCT $word AS word FROM event_rows WHERE type IN {types:Array(String)} AND standing != 'void'

-- name: held_field_values
-- It passes over only what cannot be the value meant, so that a field with many values gives few rows.
SELECT name, value FROM event_rows
ARRAY JOIN mapKeys(audit_fields) AS name, mapValues(audit_fields) AS value
WHERE type = 'DeliveryRequested' AND name IN {names:Array(String)}
GROUP BY name, value
HAVING length(value) != lengthUTF8(value) OR replaceRegexpAll(lower(value), '[^a-z0-9]', '') = {letters:String}

-- name: nearest_field_values
-- A value that holds what was typed is near, however much more it has.
WITH replaceRegexpAll(lowerUTF8(normalizeUTF8NFKD(value)), '[^\\pL\\pN]', '') AS plain,
    replaceRegexpAll(lowerUTF8(normalizeUTF8NFKD({typed:String})), '[^\\pL\\pN]', '') AS wanted
SELECT value, count() AS forms FROM event_rows FINAL
ARRAY JOIN mapKeys(audit_fields) AS name, mapValues(audit_fields) AS value
WHERE type = 'DeliveryRequested' AND name IN {names:Array(String)} AND forwarded_from = ''
GROUP BY value
ORDER BY position(plain, wanted) = 0, editDistanceUTF8(plain, wanted), forms DESC, value
LIMIT 200
