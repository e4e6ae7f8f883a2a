-- name: in_period
type = 'DeliveryRequested' AND at BETWEEN {since:Int64} AND {until:Int64}

-- name: sifted
-- Of the ids that meet `$chosen`, those whose acceptance meets `$request`.
-- Most forms are plainly in time or withheld. The rest get no outcome here, and go to `in_time_rules.py`.
-- Joining a few columns on a hash of the id is ten times faster than grouping every event, as `deliveries` does.
WITH greatest(r.at, r.send_at) AS start, start + o.objective_ms AS deadline
SELECT
    r.delivery_id AS delivery_id,
    r.at AS at,
    r.audit_fields AS audit_fields,
    r.promise AS promise,
    r.queue AS queue,
    multiIf(
        r.is_linked, if(r.is_forward, 1, 2),
        r.is_api, 0,
        o.objective_ms = 0 OR x.troubled, 6,
        r.quarantined OR x.quarantined, 3,
        x.discarded, 6,
        s.at > 0, if(s.at <= deadline, 4, 6),
        {now:Int64} <= deadline, 5,
        6)::Enum8('api' = 0, 'forward' = 1, 'linked' = 2, 'withheld' = 3, 'met' = 4, 'undecided' = 5, '' = 6) AS outcome,
    o.objective_ms AS objective_ms,
    if(c.acknowledged_ms > 0, intDiv(greatest(c.acknowledged_ms - start, 0) + 500, 1000), NULL) AS acknowledge_seconds,
    if(c.closed_ms > 0, intDiv(greatest(c.closed_ms - start, 0) + 500, 1000), NULL) AS close_seconds
FROM (
    SELECT
        cityHash64(delivery_id) AS key, cityHash64(settings_revision, queue) AS promise,
        delivery_id, at, send_at, queue, quarantined, audit_fields, source = 'api' AS is_api,
        notEmpty(cause) OR notEmpty(forwarded_from) AS is_linked, empty(cause) OR cause = 'forward' AS is_forward
    FROM event_rows FINAL
    WHERE $request AND standing != 'void' AND $chosen
) AS r
LEFT ANY JOIN (
    SELECT cityHash64(delivery_id) AS key, at FROM event_rows
    WHERE type = 'Sent' AND empty(refused_recipients) AND $chosen
) AS s ON r.key = s.key
LEFT ANY JOIN (
    SELECT
        cityHash64(delivery_id) AS key,
        max(type = 'Quarantined') AS quarantined,
        max(type = 'Discarded') AS discarded,
        max(type NOT IN ('Quarantined', 'Discarded')) AS troubled
    FROM event_rows
    WHERE $chosen AND (
        type IN ('Quarantined', 'Discarded', 'Failed', 'Replayed', 'Reassigned', 'MarkedSent', 'Forwarded')
        OR (type = 'Linked' AND cause = 'forward')
        OR (type = 'Sent' AND notEmpty(refused_recipients))
        OR (type = 'Feedback' AND feedback IN ('bounced', 'suppressed', 'failed')))
    GROUP BY key
) AS x ON r.key = x.key
LEFT ANY JOIN (
    SELECT
        cityHash64(delivery_id) AS key,
        ifNull(toUnixTimestamp64Milli(acknowledged_at), 0) AS acknowledged_ms,
        ifNull(toUnixTimestamp64Milli(closed_at), 0) AS closed_ms
    FROM cases WHERE $chosen
) AS c ON r.key = c.key
LEFT ANY JOIN (
    SELECT cityHash64(settings_revision, queue) AS promise, objective_ms FROM objectives
) AS o ON r.promise = o.promise

-- name: sifted_rows
SELECT
    d.*, toString(v.outcome) AS outcome, if(v.outcome IN ('api', 'forward', 'linked'), '', v.queue) AS counted_in, v.objective_ms,
    v.acknowledge_seconds, v.close_seconds
FROM (SELECT * FROM deliveries WHERE $conditions) AS d
JOIN ($sifted) AS v ON d.delivery_id = v.delivery_id
WHERE v.outcome = '' OR toString(v.outcome) IN {outcomes:Array(String)}
ORDER BY d.delivery_id $direction

-- name: sifted_counts
SELECT
    dateTrunc({period:String}, toDate(fromUnixTimestamp64Milli(at), {zone:String}))::Date AS period,
    $group AS group,
    outcome,
    if(outcome IN ('api', 'forward', 'linked'), '', any(queue)) AS counted_in,
    any(objective_ms) AS objective_ms,
    count() AS forms,
    max(at) AS newest,
    sumMapIf([assumeNotNull(acknowledge_seconds)], [1], acknowledge_seconds IS NOT NULL) AS acknowledged,
    sumMapIf([assumeNotNull(close_seconds)], [1], close_seconds IS NOT NULL) AS closed,
    groupArrayIf((delivery_id, at, acknowledge_seconds, close_seconds), outcome = '') AS unjudged
FROM ($sifted)
GROUP BY period, group, outcome, promise
SETTINGS join_algorithm = 'hash'

-- name: field_value
-- The value of an audit field, under whichever spelling of its name the form has.
arrayFirst((value, name) -> name IN {names:Array(String)}, mapValues(audit_fields), mapKeys(audit_fields))

-- name: id_samples
-- About one in each `step` of the period's ids, and the first and last.
SELECT
    min(delivery_id) AS first,
    max(delivery_id) AS last,
    arraySort(groupArrayIf(delivery_id, _part_offset % {step:UInt32} = {step:UInt32} - 1)) AS samples
FROM event_rows WHERE $in_period
HAVING count() > 0
SETTINGS max_threads = 2

-- name: decisive_events
SELECT
    delivery_id, if(e.type = 'Linked', 'Forwarded', e.type) AS type, at, queue, ref, send_at, settings_revision, quarantined,
    multiIf(notEmpty(refused_recipients), 'recipient_refused', e.type = 'Failed', reason, feedback) AS fault
FROM event_rows AS e FINAL
WHERE delivery_id IN {ids:Array(String)} AND standing != 'void' AND (
    e.type IN ('DeliveryRequested', 'Replayed', 'Reassigned', 'Quarantined', 'Failed', 'Sent', 'Discarded', 'Forwarded')
    OR (e.type = 'Linked' AND cause = 'forward')
    OR (e.type = 'Feedback' AND feedback IN {undelivered:Array(String)}))
ORDER BY delivery_id, type IN ('Forwarded', 'Feedback'), seq, at

-- name: objectives
-- A queue's present objective comes under no revision.
SELECT settings_revision, queue, objective_ms FROM objectives
UNION ALL
SELECT '', queue, objective_ms FROM queues
