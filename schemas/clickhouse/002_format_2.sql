-- Stored format 2. No statement rewrites a row: one from format 1 reads as empty in the new columns.
-- A view is defined only by the last migration that changes it, so running them all again never undoes one.

ALTER TABLE event_rows
    ADD COLUMN IF NOT EXISTS reference String,
    ADD COLUMN IF NOT EXISTS hazard String,
    ADD COLUMN IF NOT EXISTS possible_hazard String,
    ADD COLUMN IF NOT EXISTS timezone String,
    ADD COLUMN IF NOT EXISTS source String,
    ADD COLUMN IF NOT EXISTS case_id String,
    ADD COLUMN IF NOT EXISTS cause String,
    ADD COLUMN IF NOT EXISTS via String,
    ADD COLUMN IF NOT EXISTS due_at Int64,
    ADD COLUMN IF NOT EXISTS obstacle String,
    -- Why a delivery was made from another, or '' for a form's first. Format 1's forwards name no cause.
    ADD COLUMN IF NOT EXISTS link String ALIAS if(cause = '' AND forwarded_from != '', 'forward', cause),
    -- A test takes this through every path of `domain/lifecycle.py`.
    MODIFY COLUMN state String ALIAS multiIf(
        type IN ('DeliveryRequested', 'Replayed', 'Reassigned'), if(due > 0, 'deferred', 'pending'),
        type IN ('Attempted', 'Reissued'), 'pending',
        type IN ('Deferred', 'BroughtForward'), 'deferred',
        type IN ('Sent', 'MarkedSent'), 'sent',
        type = 'Failed', 'failed',
        type = 'Quarantined', 'quarantined',
        type = 'Discarded', 'discarded',
        '');

-- References do not rise with time as ids do, so a look-up would otherwise read every form.
ALTER TABLE event_rows ADD INDEX IF NOT EXISTS by_reference reference TYPE bloom_filter(0.001) GRANULARITY 1;

ALTER TABLE event_rows
    ADD INDEX IF NOT EXISTS by_field mapValues(audit_fields) TYPE bloom_filter(0.01) GRANULARITY 1;

-- Each spelling of each audit field's values, so that a filter finds those it means without reading every form.
-- `letters` is a plain value's letters and digits. It is '?' for any other, which only Waybill can fold.
CREATE TABLE IF NOT EXISTS field_values
(
    name String,
    letters String MATERIALIZED
        if(length(value) = lengthUTF8(value), replaceRegexpAll(lower(value), '[^a-z0-9]', ''), '?'),
    value String
)
ENGINE = ReplacingMergeTree
ORDER BY (name, letters, value)
SETTINGS min_parts_to_merge_at_once = 10,
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

CREATE MATERIALIZED VIEW IF NOT EXISTS new_field_values TO field_values AS
SELECT DISTINCT name, value FROM event_rows
ARRAY JOIN mapKeys(audit_fields) AS name, mapValues(audit_fields) AS value;

INSERT INTO field_values (name, value)
SELECT DISTINCT name, value FROM event_rows
ARRAY JOIN mapKeys(audit_fields) AS name, mapValues(audit_fields) AS value
WHERE type = 'DeliveryRequested';

-- Settings can hold large sheets, so a report must not parse them each time. A row from format 1 is
-- parsed when it is read, until its part is merged.
ALTER TABLE definition_rows ADD COLUMN IF NOT EXISTS objectives Map(String, String) MATERIALIZED mapApply(
    (queue, settings) -> (queue, JSONExtractString(settings, 'objective')),
    CAST(JSONExtractKeysAndValuesRaw(JSONExtractString(document, 'document'), 'queues'), 'Map(String, String)'));

CREATE OR REPLACE VIEW objectives AS
SELECT DISTINCT
    d.name AS settings_revision,
    queue,
    toInt64OrZero(extract(objective, '^[0-9]+')) * transform(
        extract(objective, '[a-z]+$'), ['ms', 's', 'm', 'h', 'd'], [1, 1000, 60000, 3600000, 86400000], 0
    ) AS objective_ms
FROM definition_rows AS d
ARRAY JOIN mapKeys(d.objectives) AS queue, mapValues(d.objectives) AS objective
WHERE d.kind = 'SettingsRevision' AND objective_ms > 0;

CREATE OR REPLACE VIEW deliveries AS
WITH
    e.type = 'DeliveryRequested' AS _first,
    e.type IN ('DeliveryRequested', 'Replayed', 'Reassigned') AS _pins,
    e.state != '' AS _steps
SELECT
    e.delivery_id AS delivery_id,
    argMaxIf(e.state, e.seq, _steps) AS state,
    argMaxIf(e.reason, e.seq, _steps AND e.type != 'BroughtForward') AS reason,
    argMaxIf(e.queue, e.seq, _pins) AS queue,
    argMaxIf(e.owner, e.seq, _pins) AS owner,
    argMaxIf(e.recipients, e.seq, _pins) AS recipients,
    argMaxIf(e.template_revision, e.seq, _pins) AS template_revision,
    anyIf(e.form, _first) AS form,
    anyIf(e.rule, _first) AS rule,
    anyIf(e.settings_revision, _first) AS settings_revision,
    anyIf(e.delivery_key, _first) AS delivery_key,
    anyIf(e.audit_fields, _first) AS audit_fields,
    anyIf(e.forwarded_from, _first) AS forwarded_from,
    fromUnixTimestamp64Milli(maxIf(e.at, _first), 'UTC') AS accepted_at,
    fromUnixTimestamp64Milli(nullIf(max(e.send_at), 0), 'UTC') AS send_at,
    fromUnixTimestamp64Milli(nullIf(argMaxIf(e.due, e.seq, _steps), 0), 'UTC') AS next_attempt_at,
    fromUnixTimestamp64Milli(nullIf(maxIf(e.at, e.state = 'sent'), 0), 'UTC') AS sent_at,
    fromUnixTimestamp64Milli(argMaxIf(e.at, e.seq, _steps), 'UTC') AS updated_at,
    countIf(e.type = 'Attempted') AS attempt_count,
    argMaxIf(e.provider, e.seq, e.type = 'Attempted') AS provider,
    anyIf(e.provider_message_id, e.type = 'Sent') AS provider_message_id,
    argMaxIf(e.feedback, e.feedback_weight, e.feedback_weight > 0) AS feedback,
    countIf(e.type = 'Duplicate') AS duplicate_count,
    toBool(countIf(e.type = 'Erased') > 0) AS erased,
    toBool(maxIf(e.at, e.type = 'LegalHoldPlaced') > maxIf(e.at, e.type = 'LegalHoldReleased')) AS legal_hold,
    maxIf(e.shard, _first) AS shard,
    maxIf(e.offset, _first) AS offset,
    anyIf(e.reference, _first) AS reference,
    anyIf(e.hazard, _first) AS hazard,
    anyIf(e.possible_hazard, _first) AS possible_hazard,
    anyIf(e.suspect, _first) AS suspect,
    max(e.seq) AS seq,
    toBool(countIf(e.type = 'Quarantined' OR e.quarantined) > 0) AS was_quarantined,
    countIf(e.type IN ('Replayed', 'Reassigned', 'MarkedSent', 'Forwarded')) AS action_count,
    anyIf(e.refused_recipients, e.type = 'Sent') AS refused_recipients,
    anyIf(e.source, _first) AS source,
    anyIf(if(e.case_id = '', e.forwarded_from, e.case_id), _first) AS case_id,
    anyIf(e.link, _first) AS cause
FROM event_rows AS e FINAL
WHERE e.standing != 'void'
GROUP BY e.delivery_id
HAVING countIf(_first) > 0;

-- What people did about each form. Reopening or disowning it undoes the answers that came before.
-- The end of a chain stands until the case is reopened with a newer deadline.
CREATE OR REPLACE VIEW cases AS
WITH
    CAST(
        arraySort(groupUniqArray((e.at, toString(e.type), e.via, e.due_at, e.obstacle, e.cause))),
        'Array(Tuple(at Int64, type String, via String, due_at Int64, obstacle String, cause String))'
    ) AS _all,
    arraySlice(_all, arrayLastIndex(r -> r.type IN ('Reopened', 'Disowned'), _all) + 1) AS _standing,
    arrayLast(
        d -> d.due_at > 0
            AND NOT arrayExists(r -> r.type = 'EscalationCancelled' AND r.via = d.via AND r.at > d.at, _all),
        _all) AS _deadline,
    least(arrayLast(r -> r.type = 'Reopened', _all).at, _deadline.at) AS _restarted_at,
    arrayLast(r -> r.type = 'EscalationEnded' AND r.at >= _restarted_at, _all) AS _end
SELECT
    e.delivery_id AS delivery_id,
    fromUnixTimestamp64Milli(nullIf(_deadline.due_at, 0), 'UTC') AS acknowledge_by,
    fromUnixTimestamp64Milli(
        nullIf(arrayFirst(r -> r.type IN ('Acknowledged', 'Closed'), _standing).at, 0), 'UTC') AS acknowledged_at,
    fromUnixTimestamp64Milli(nullIf(arrayFirst(r -> r.type = 'Closed', _standing).at, 0), 'UTC') AS closed_at,
    arrayCount(r -> r.cause = 'escalation', _all) AS escalation_count,
    fromUnixTimestamp64Milli(nullIf(_end.at, 0), 'UTC') AS escalation_ended_at,
    _end.obstacle AS obstacle
FROM event_rows AS e
WHERE e.type IN (
    'DeadlineSet', 'EscalationCancelled', 'EscalationEnded', 'Linked', 'Acknowledged', 'Closed', 'Reopened', 'Disowned')
GROUP BY e.delivery_id;
