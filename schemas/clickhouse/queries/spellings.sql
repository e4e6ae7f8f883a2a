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
