-- What the audit holds, so that a filter can be compared with it as people type.

-- name: held_words
SELECT DISTINCT $word AS word FROM event_rows WHERE type IN {types:Array(String)} AND standing != 'void'

-- name: held_field_names
SELECT DISTINCT name AS word FROM field_values

-- name: held_field_values
-- It passes over only what cannot be the value meant, so that a field with many values gives few rows.
SELECT DISTINCT name, value FROM field_values
WHERE name IN {names:Array(String)} AND (letters IN {letters:Array(String)} OR letters = '?')

-- name: a_form_with_value
-- No row replaces a logged one with other fields, so it needs no FINAL.
SELECT 1 AS found FROM event_rows
WHERE type = 'DeliveryRequested' AND standing = 'logged' AND link = ''
    AND hasAny(mapValues(audit_fields), {values:Array(String)})
    AND arrayExists(name -> audit_fields[name] IN {values:Array(String)}, {names:Array(String)})
LIMIT 1

-- name: common_field_values
-- Among the newest forms, less spam, whose values could otherwise crowd the list.
SELECT value, count() AS forms
FROM (
    SELECT audit_fields FROM event_rows
    WHERE type = 'DeliveryRequested' AND standing = 'logged' AND link = '' AND suspect = '' AND NOT quarantined
    ORDER BY delivery_id DESC LIMIT 20000
)
ARRAY JOIN mapKeys(audit_fields) AS name, mapValues(audit_fields) AS value
WHERE name IN {names:Array(String)} AND value != ''
GROUP BY value
ORDER BY forms DESC, value
LIMIT 1000

-- name: nearest_field_values
-- A value that holds what was typed is near, however much more it has.
WITH replaceRegexpAll(lowerUTF8(normalizeUTF8NFKD(value)), '[^\\pL\\pN]', '') AS plain,
    replaceRegexpAll(lowerUTF8(normalizeUTF8NFKD({typed:String})), '[^\\pL\\pN]', '') AS wanted
SELECT value, count() AS forms FROM event_rows FINAL
ARRAY JOIN mapKeys(audit_fields) AS name, mapValues(audit_fields) AS value
WHERE type = 'DeliveryRequested' AND name IN {names:Array(String)} AND link = ''
GROUP BY value
ORDER BY position(plain, wanted) = 0, editDistanceUTF8(plain, wanted), forms DESC, value
LIMIT 200
