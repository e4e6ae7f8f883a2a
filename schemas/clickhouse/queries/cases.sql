-- name: cases_of
-- A scheduled form has no deadline until its send time.
SELECT
    delivery_id,
    if(
        NOT $is_overdue AND delivery_id IN (
            SELECT delivery_id FROM event_rows WHERE delivery_id IN {ids:Array(String)} AND send_at > {now:Int64}),
        NULL, c.acknowledge_by) AS acknowledge_by,
    acknowledged_at,
    closed_at,
    escalation_count
FROM cases AS c
WHERE delivery_id IN {ids:Array(String)}

-- name: is_overdue
(escalation_count > 0 OR obstacle != '')

-- name: wants_an_answer
-- A discard that ends a case also cancels its deadline.
acknowledge_by IS NOT NULL AND acknowledged_at IS NULL

-- name: links_from
SELECT delivery_id, ref FROM event_rows
WHERE type IN ('Linked', 'Forwarded') AND delivery_id IN {ids:Array(String)}
ORDER BY at

-- Each of the next four is a condition on `deliveries` within a span.

-- name: is_acknowledged
delivery_id IN (SELECT delivery_id FROM cases WHERE $in_span AND acknowledged_at IS NOT NULL)

-- name: is_closed
delivery_id IN (SELECT delivery_id FROM cases WHERE $in_span AND closed_at IS NOT NULL)

-- name: is_unacknowledged
NOT erased AND delivery_id IN (
    SELECT delivery_id FROM cases WHERE $in_span AND $wants_an_answer
    AND ($is_overdue OR delivery_id NOT IN (SELECT delivery_id FROM event_rows WHERE $in_span AND send_at > {now:Int64}))
)

-- name: is_to_review
-- A form that was sent back to review is there as a linked delivery, and is closed with its case.
queue = 'review' AND state NOT IN ('quarantined', 'discarded') AND NOT erased
AND cause IN ('', 'forward', 'escalation')
AND if(case_id = '', delivery_id, case_id) NOT IN (
    SELECT delivery_id FROM cases
    WHERE closed_at IS NOT NULL AND delivery_id IN (
        SELECT if(case_id = '', if(forwarded_from = '', delivery_id, forwarded_from), case_id) FROM event_rows
        WHERE $in_span AND type = 'DeliveryRequested'
            AND (queue = 'review' OR delivery_id IN (SELECT delivery_id FROM event_rows WHERE type = 'Reassigned'))
    )
)
AND delivery_id NOT IN (
    SELECT delivery_id FROM event_rows
    WHERE $in_span AND type = 'Forwarded' AND ref NOT IN (
        SELECT delivery_id FROM event_rows
        WHERE (type = 'Discarded' OR (type = 'Feedback' AND feedback IN ('bounced', 'suppressed', 'failed')))
            AND delivery_id IN (SELECT ref FROM event_rows WHERE $in_span AND type = 'Forwarded')
    )
)

-- name: in_review
type IN ('DeliveryRequested', 'Reassigned') AND queue = 'review'

-- name: to_review
SELECT count() AS count FROM deliveries
WHERE $in_span AND delivery_id IN (SELECT delivery_id FROM event_rows WHERE $in_span AND $in_review) AND $is_to_review

-- name: span_has
-- It is far cheaper than the counts that it rules out.
SELECT max(type = 'DeadlineSet') AS deadlines, max(type != 'DeadlineSet') AS review FROM event_rows
WHERE $in_span AND (type = 'DeadlineSet' OR ($in_review))

-- name: unacknowledged
-- These counts are kept, so forms that wait for a send time are in groups of their own, to be left out until then.
SELECT
    queue,
    count() AS count,
    countIf($is_overdue) AS overdue,
    toUnixTimestamp64Milli(min(greatest(accepted_at, ifNull(send_at, accepted_at)))) AS oldest_at,
    c.obstacle AS obstacle,
    toUnixTimestamp64Milli(ifNull(max(escalation_ended_at), toDateTime64(0, 3))) AS last_ended_at,
    arraySlice(arrayReverseSort(groupArray(delivery_id)), 1, {named:UInt8}) AS ids
FROM (
    SELECT delivery_id, queue, accepted_at, send_at, attempt_count FROM deliveries
    WHERE $in_span AND NOT erased
        AND delivery_id IN (SELECT delivery_id FROM event_rows WHERE $in_span AND type = 'DeadlineSet')
) AS d
JOIN (SELECT * FROM cases WHERE $in_span AND $wants_an_answer) AS c USING delivery_id
GROUP BY queue, obstacle, if(attempt_count = 0 AND NOT $is_overdue, send_at, NULL)

-- name: case_faults
SELECT
    type,
    uniqExact(via) AS count,
    max(at) AS last_at,
    arraySlice(arrayReverseSort(groupUniqArray(via)), 1, {named:UInt8}) AS ids
FROM event_rows
WHERE at > {day_ago:Int64} AND (type = 'CopyFailed' OR (type = 'ReceiptWithheld' AND reason = 'daily_cap'))
GROUP BY type
