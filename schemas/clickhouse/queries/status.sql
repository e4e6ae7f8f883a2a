-- name: touched
-- Stretches of ids that have new rows. Seven characters of an id are half a minute of acceptances.
-- Whether a delivery is still to review also depends on its case and on its forwards.
WITH news AS (SELECT delivery_id, type, feedback, batch FROM event_rows WHERE batch > {after:Int64})
SELECT min(id) AS first, max(id) AS last, max(batch) AS newest
FROM (
    SELECT delivery_id AS id, batch FROM news
    UNION ALL
    SELECT ref, {after:Int64} FROM event_rows
    WHERE type IN ('Linked', 'Forwarded')
        AND delivery_id IN (SELECT delivery_id FROM news WHERE type IN ('Closed', 'Reopened', 'Disowned'))
    UNION ALL
    SELECT delivery_id, {after:Int64} FROM event_rows
    WHERE type = 'Forwarded' AND ref IN (
        SELECT delivery_id FROM news
        WHERE type = 'Discarded' OR (type = 'Feedback' AND feedback IN ('bounced', 'suppressed', 'failed')))
)
GROUP BY substring(id, 1, 7)

-- name: newest_batch
SELECT max(batch) AS batch FROM event_rows

-- name: store_version
-- It changes with every insert. A merge can take away as many rows as one adds, but the mark then follows.
SELECT
    (SELECT max(serial) FROM marks WHERE name = 'generation') AS generation,
    (SELECT max(serial) FROM marks WHERE name = 'projector') AS mark,
    (SELECT count() FROM event_rows) + (SELECT count() FROM notice_rows) AS rows

-- name: unsettled
WITH
    state IN ('pending', 'deferred') AS is_open,
    toUnixTimestamp64Milli(updated_at) AS updated,
    toUnixTimestamp64Milli(greatest(accepted_at, ifNull(send_at, accepted_at))) AS since
SELECT
    queue,
    countIf(is_open) AS open,
    countIf(state = 'deferred') AS deferred,
    countIf(state = 'failed' AND reason != 'outcome_unknown') AS dead_letters,
    countIf(state = 'failed' AND reason = 'outcome_unknown') AS unknown_outcomes,
    countIf(state = 'failed' AND reason IN ('rejected', 'suppressed')
        AND (source = 'api' OR cause IN ('receipt', 'closing'))) AS refused_outside,
    countIf(state = 'quarantined') AS quarantined,
    countIf(state = 'failed' AND reason = 'lost') AS lost,
    countIf(state = 'quarantined' AND reason = 'spam_check_unavailable') AS unjudged,
    minIf(updated, state = 'quarantined' AND reason != 'spam_check_unavailable') AS first_spam_at,
    maxIf(updated, state = 'quarantined') AS last_quarantined_at,
    minIf(since, is_open AND since > 0) AS oldest_at,
    ifNull(minIf(toUnixTimestamp64Milli(next_attempt_at), state = 'deferred'), 0) AS oldest_due_at
FROM deliveries
WHERE $in_span AND delivery_id IN ($not_plainly_sent) AND state NOT IN {final:Array(String)}
GROUP BY queue

-- name: not_plainly_sent
-- It spares `deliveries` the many that were sent at their first attempt, and took no other step.
SELECT delivery_id FROM event_rows
WHERE $in_span AND type NOT IN ('Attempted', 'Sent') AND state != '' AND (
    type != 'DeliveryRequested'
    OR delivery_id NOT IN (SELECT delivery_id FROM event_rows WHERE $in_span AND type = 'Sent'))

-- name: inserted_since
-- A row that voids another has no time, so every second is then counted afresh.
SELECT min(at) AS earliest, max(batch) AS newest FROM event_rows WHERE batch > {after:Int64} HAVING count() > 0

-- name: activity
SELECT
    intDiv(at, 1000) AS second, type, queue, provider, reply_class,
    count() AS events, sumIf(1 / batch_size, batch_size > 0) AS requests
FROM event_rows FINAL
WHERE type IN ('DeliveryRequested', 'Attempted', 'Deferred', 'Sent', 'Failed')
    AND at >= {start:Int64} AND standing != 'void'
GROUP BY second, type, queue, provider, reply_class

-- name: bounces
-- Every way in which an accepted email can fail to reach a mailbox.
SELECT delivery_id AS id, max(at) AS last FROM event_rows
WHERE batch > {after:Int64} AND at > {start:Int64} AND (
    (type = 'Feedback' AND feedback IN ('bounced', 'suppressed', 'failed'))
    OR (type = 'Sent' AND notEmpty(refused_recipients)))
GROUP BY delivery_id

-- name: count_by_queue
-- Of staff mail only. An outside address that bounces is suppressed, and calls for nobody.
SELECT queue, count() AS count FROM
(
    SELECT argMax(queue, seq) AS queue FROM event_rows
    WHERE type IN ('DeliveryRequested', 'Reassigned') AND standing = 'logged' AND delivery_id IN {ids:Array(String)}
    GROUP BY delivery_id
    HAVING countIf(cause IN ('receipt', 'closing') OR source = 'api') = 0
)
GROUP BY queue

-- name: possible_hazards
SELECT delivery_id AS id, max(at) AS last FROM event_rows
WHERE batch > {after:Int64} AND at > {start:Int64} AND type = 'DeliveryRequested' AND link = ''
    AND possible_hazard != ''
GROUP BY delivery_id

-- name: unseen_hazards
-- Less repeats, likely spam, and those that a person has acted on. No attempt follows a quarantine directly.
SELECT delivery_id AS id, max(possible_hazard) AS kind FROM event_rows AS e
WHERE delivery_id IN {ids:Array(String)} AND type NOT IN ('Attempted', 'Sent')
GROUP BY delivery_id
HAVING maxIf(standing, type = 'DeliveryRequested') != 'void'
    AND countIf(type IN ('Discarded', 'Reassigned', 'Forwarded', 'Erased', 'Acknowledged', 'Closed')) = 0
    AND NOT argMaxIf(type = 'Quarantined' AND reason != 'spam_check_unavailable', seq, state != '')

-- name: incidents
SELECT
    series, count() AS notices, max(at) AS last, argMax(document, at) AS latest,
    arraySort(groupUniqArrayArray(JSONExtract(document, 'topics', 'Array(String)'))) AS topics,
    sum(JSONExtractInt(document, 'recovered')) AS recovered, sum(JSONExtractInt(document, 'lost')) AS lost
FROM notice_rows FINAL
WHERE (series IN ('LogDamaged', 'SetAside') AND at > {day_ago:Int64})
    OR ((series = 'SpamCheckFailed' OR startsWith(series, 'takeovers/')) AND at > {just_now:Int64})
GROUP BY series

-- name: set_aside
-- A record that is met again is reported again, so it is counted by its place.
SELECT uniqExact(
    JSONExtractString(document, 'topic'), JSONExtractInt(document, 'shard'), JSONExtractInt(document, 'offset')
) AS records
FROM notice_rows WHERE series IN ('SetAside', 'Undecodable')

-- name: attempts_over_time
SELECT intDiv(at, {step:Int64}) * {step:Int64} AS start, reply_class, count() AS attempts
FROM event_rows FINAL
WHERE type IN ('Deferred', 'Sent', 'Failed') AND reply_class != ''
    AND at >= {since:Int64} AND at < {until:Int64}
GROUP BY start, reply_class

-- name: command_results
SELECT document FROM notice_rows FINAL WHERE series = {series:String} ORDER BY at

-- name: queue_names
SELECT DISTINCT name AS queue FROM definition_rows WHERE kind = 'QueueDefinition'
