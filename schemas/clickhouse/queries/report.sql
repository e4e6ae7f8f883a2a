-- name: sifted
-- Most deliveries are plainly in time or withheld. The rest get no outcome here, and go to `in_time_rules.py`.
WITH toUnixTimestamp64Milli(greatest(d.accepted_at, ifNull(d.send_at, d.accepted_at))) + o.objective_ms AS deadline
SELECT
    d.*,
    multiIf(
        d.forwarded_from != '', 'forward',
        o.objective_ms = 0 OR d.action_count > 0, '',
        d.was_quarantined AND d.state != 'failed', 'withheld',
        d.feedback NOT IN ('', 'delayed', 'delivered') OR notEmpty(d.refused_recipients), '',
        d.state = 'sent' AND toUnixTimestamp64Milli(d.sent_at) <= deadline, 'met',
        d.state IN ('pending', 'deferred') AND {now:Int64} <= deadline, 'undecided',
        '') AS outcome,
    if(d.forwarded_from = '', d.queue, '') AS counted_in,
    o.objective_ms AS objective_ms
FROM (SELECT * FROM deliveries WHERE $conditions) AS d
LEFT JOIN objectives AS o ON d.settings_revision = o.settings_revision AND d.queue = o.queue

-- name: sifted_rows
SELECT * FROM ($sifted) WHERE outcome = '' OR outcome IN {outcomes:Array(String)} ORDER BY delivery_id $direction

-- name: sifted_counts
SELECT
    toString(toDate(dateTrunc({period:String}, accepted_at, {zone:String}))) AS period,
    outcome, counted_in, objective_ms,
    count() AS forms,
    max(delivery_id) AS newest,
    groupArrayIf(delivery_id, outcome = '') AS unjudged
FROM ($sifted)
GROUP BY period, outcome, counted_in, objective_ms

-- name: decisive_events
SELECT
    delivery_id, type, at, queue, ref, send_at, settings_revision, quarantined,
    multiIf(notEmpty(refused_recipients), 'recipient_refused', type = 'Failed', reason, feedback) AS fault
FROM event_rows FINAL
WHERE delivery_id IN {ids:Array(String)} AND standing != 'void' AND (
    type IN ('DeliveryRequested', 'Replayed', 'Reassigned', 'Quarantined', 'Failed', 'Sent', 'Discarded', 'Forwarded')
    OR (type = 'Feedback' AND feedback IN {undelivered:Array(String)}))
ORDER BY delivery_id, type IN ('Forwarded', 'Feedback'), seq, at

-- name: objectives
-- A queue's present objective comes under no revision.
SELECT settings_revision, queue, objective_ms FROM objectives
UNION ALL
SELECT '', queue, objective_ms FROM queues
