-- Times are milliseconds since 1970, and 0 is none. `batch` rises with every insert.
-- A row that is inserted again replaces itself, and readers use FINAL.

-- One row for each event about a delivery. An event's field goes to the column of its name, and those
-- with no column go to `details`, as JSON.
CREATE TABLE IF NOT EXISTS event_rows
(
    delivery_id String,
    type LowCardinality(String),
    seq Int64,
    ref String,
    at Int64,
    shard UInt16,
    batch Int64,
    -- A form's row starts as `waiting` if it was read from `requests`. The worker's word replaces it:
    -- `void` for a repeat or an unreadable record, and otherwise `logged`, like every other event.
    standing Enum8('waiting' = 0, 'void' = 1, 'logged' = 2),
    version UInt64 MATERIALIZED bitShiftLeft(toUInt64(standing), 56) + toUInt64(batch),

    queue String,
    form String,
    owner String,
    recipients Array(String),
    rule String,
    settings_revision String,
    template_revision String,
    delivery_key String,
    send_at Int64,
    suspect String,
    quarantined Bool,
    audit_fields Map(String, String),
    forwarded_from String,
    offset Int64,
    attempt Int32,
    provider String,
    request_key String,
    batch_size Int32,
    worker String,
    provider_message_id String,
    replayed Bool,
    refused_recipients Array(String),
    reason String,
    status Int32,
    status_class String,
    next_attempt_at Int64,
    feedback String,
    details String,

    due Int64 ALIAS if(send_at > at, send_at, next_attempt_at),
    -- The delivery's state after this event, or '' if the event leaves it alone.
    state String ALIAS multiIf(
        type IN ('DeliveryRequested', 'Replayed', 'Reassigned'), if(due > 0, 'deferred', 'pending'),
        type = 'Attempted', 'pending',
        type = 'Deferred', 'deferred',
        type IN ('Sent', 'MarkedSent'), 'sent',
        type = 'Failed', 'failed',
        type = 'Quarantined', 'quarantined',
        type = 'Discarded', 'discarded',
        ''),
    -- The weightiest feedback stands, so that the order of webhooks cannot matter.
    feedback_weight UInt64 ALIAS
        indexOf(['delayed', 'delivered', 'failed', 'suppressed', 'bounced', 'complained'], feedback),
    -- How an attempt ended, on the event that ends it.
    reply_class String ALIAS if(type = 'Sent', '2xx', status_class),

    INDEX recent (batch, at) TYPE minmax GRANULARITY 8
)
ENGINE = ReplacingMergeTree(version)
PARTITION BY type
PRIMARY KEY delivery_id
ORDER BY (delivery_id, type, seq, ref)
-- Ids rise with time, so a look-up passes over most parts, and merging can be rare and cheap.
SETTINGS index_granularity = 2048, min_parts_to_merge_at_once = 20, enable_vertical_merge_algorithm = 0,
    max_bytes_to_merge_at_max_space_in_pool = 268435456, min_bytes_for_wide_part = 1073741824,
    merge_max_block_size = 2048,
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- Events about a queue, a provider or a shard. Each notice in a `series` ends the one before it.
CREATE TABLE IF NOT EXISTS notice_rows
(
    series String,
    at Int64,
    type String,
    document String,
    position Int64,
    batch Int64
)
ENGINE = ReplacingMergeTree(batch)
PRIMARY KEY (series, at)
ORDER BY (series, at, type, document)
SETTINGS index_granularity = 1024, min_parts_to_merge_at_once = 8,
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- Template revisions, settings revisions and queue definitions, from `control`.
CREATE TABLE IF NOT EXISTS definition_rows
(
    kind String,
    name String,
    document String,
    batch Int64
)
ENGINE = ReplacingMergeTree(batch)
ORDER BY (kind, name)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- How far the projector and the status figures have got. A mark is written after what it covers.
CREATE TABLE IF NOT EXISTS marks
(
    name String,
    serial Int64,
    document String
)
ENGINE = ReplacingMergeTree(serial)
ORDER BY name
SETTINGS min_parts_to_merge_at_once = 10,
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

INSERT INTO marks SELECT 'generation', toUnixTimestamp64Micro(now64(6)), '';

CREATE OR REPLACE VIEW delivery_events AS
SELECT
    e.delivery_id AS delivery_id,
    toString(e.type) AS type,
    fromUnixTimestamp64Milli(e.at, 'UTC') AS at,
    e.seq AS seq,
    e.ref AS ref,
    e.queue AS queue,
    e.attempt AS attempt,
    e.reason AS reason,
    e.status AS status,
    e.reply_class AS status_class,
    JSONExtractString(e.details, 'error_name') AS error_name,
    JSONExtractString(e.details, 'request_id') AS request_id,
    JSONExtractString(e.details, 'retry_after') AS retry_after,
    JSONExtractInt(e.details, 'delay_ms') AS delay_ms,
    JSONExtractString(e.details, 'delay_source') AS delay_source,
    toBool(JSONExtractBool(e.details, 'in_doubt')) AS in_doubt,
    fromUnixTimestamp64Milli(nullIf(e.due, 0), 'UTC') AS next_attempt_at,
    e.provider AS provider,
    e.request_key AS request_key,
    e.batch_size AS batch_size,
    e.worker AS worker,
    e.provider_message_id AS provider_message_id,
    e.replayed AS replayed,
    e.refused_recipients AS refused_recipients,
    e.feedback AS feedback,
    e.form AS form,
    e.owner AS owner,
    e.recipients AS recipients,
    e.rule AS rule,
    e.settings_revision AS settings_revision,
    e.template_revision AS template_revision,
    e.delivery_key AS delivery_key,
    e.audit_fields AS audit_fields,
    JSONExtractString(e.details, 'actor') AS actor,
    JSONExtractString(e.details, 'note') AS note,
    e.details AS details
FROM event_rows AS e FINAL
WHERE e.standing != 'void';

CREATE OR REPLACE VIEW notices AS
SELECT
    n.type AS type,
    fromUnixTimestamp64Milli(n.at, 'UTC') AS at,
    JSONExtractString(n.document, 'queue') AS queue,
    JSONExtractString(n.document, 'provider') AS provider,
    JSONExtract(n.document, 'shard', 'Nullable(UInt16)') AS shard,
    concat(JSONExtractString(n.document, 'reason'), JSONExtractString(n.document, 'cause')) AS reason,
    JSONExtractString(n.document, 'actor') AS actor,
    JSONExtractString(n.document, 'note') AS note,
    n.document AS details
FROM notice_rows AS n FINAL;

CREATE OR REPLACE VIEW revisions AS
SELECT
    d.name AS revision,
    if(d.kind = 'TemplateRevision', 'template', 'settings') AS kind,
    JSONExtractString(d.document, 'name') AS name,
    JSONExtractString(d.document, 'subject') AS subject,
    JSONExtractString(d.document, 'text') AS text,
    JSONExtractString(d.document, 'html') AS html,
    JSONExtractString(d.document, 'document') AS settings
FROM definition_rows AS d FINAL
WHERE d.kind IN ('TemplateRevision', 'SettingsRevision');

CREATE OR REPLACE VIEW queues AS
SELECT
    d.name AS queue,
    JSONExtractString(d.document, 'owner') AS owner,
    JSONExtractInt(d.document, 'priority') AS priority,
    JSONExtractInt(d.document, 'objective_ms') AS objective_ms,
    JSONExtractString(d.document, 'provider') AS provider
FROM definition_rows AS d FINAL
WHERE d.kind = 'QueueDefinition';
