"""`doctor`'s look at the log and its projection. It writes nothing and makes no topic."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing

from waybill.config.settings import Settings
from waybill.control import Control
from waybill.domain.control import FORMAT_VERSION, ControlState
from waybill.errors import DeniedError, SettingsError, UnavailableError, WaybillError
from waybill.ports import Clock, Log, Place
from waybill.schemas import topics
from waybill.shard_state.checkpoints import last_checkpoint
from waybill.shard_state.damage import damaged_topics
from waybill.upkeep.findings import Finding, Grade
from waybill.upkeep.link_checks import check_links
from waybill.upkeep.ports import Cluster, Replication, topics_of

MAX_SKEW_MS = 10_000
_MAX_LAG_S = 30
SET_THE_CLOCK = "Keep every machine's clock in step, as with `timedatectl set-ntp true`."


async def check_log(cluster: Cluster, settings: Settings, clock: Clock) -> list[Finding]:
    findings: list[Finding] = []
    control = Control(cluster)
    try:
        async for finding in _checks(cluster, control, settings, clock):
            findings.append(finding)
    except WaybillError as error:
        findings.append(Finding.failed("kafka", error))
    return [*findings, await check_links(settings, control.state.signing_keys)]


async def _checks(
    cluster: Cluster, control: Control, settings: Settings, clock: Clock
) -> AsyncIterator[Finding]:
    existing, embedded = await cluster.existing(), not settings.kafka.bootstrap_servers
    yield Finding("kafka", Grade.OK, f"The {'embedded broker' if embedded else 'cluster'} answers.")
    if topics.CONTROL not in existing:
        detail = f"There are none under the prefix {settings.kafka.topic_prefix!r}."
        yield Finding(
            "topics", Grade.FAIL, detail, "Check kafka.topic_prefix. Any role makes them as it starts."
        )
        return
    # Another installation's prefix may start with this one's.
    named = set(topics.everything(topic.removeprefix(topics.queue("")) for topic in existing))
    yield judge_replication({topic: existing[topic] for topic in named & existing.keys()}, embedded)
    try:
        await control.catch_up()
    except SettingsError as error:
        yield Finding.failed("format", error)
        return
    yield Finding("format", Grade.OK, f"The log has format {control.state.format} of {FORMAT_VERSION}.")
    yield (layout := await _check_topics(cluster, existing, control.state, settings))
    if layout.grade != Grade.FAIL:
        yield (workers := await _check_workers(cluster))
        if workers.grade == Grade.FAIL and (damage := await _check_unowned_shards(cluster)):
            yield damage
        yield await _check_times(cluster, clock)
        yield judge_deletion(control.state)


def judge_replication(existing: Mapping[str, Replication], embedded: bool) -> Finding:
    """Three replicas take a write when two have it."""
    mend = "Bring back the brokers that are down, and wait for them to catch up."
    if stalled := sorted(name for name, at in existing.items() if at.in_sync < (2 if at.replicas > 2 else 1)):
        return Finding("replication", Grade.FAIL, f"Too few replicas are in sync for {_some(stalled)}.", mend)
    if behind := sorted(name for name, at in existing.items() if at.in_sync < at.replicas):
        return Finding("replication", Grade.WARN, f"A replica is out of sync for {_some(behind)}.", mend)
    if embedded:
        return Finding("replication", Grade.OK, "One copy, synced to disk. `waybill backup` makes another.")
    if few := sorted(name for name, at in existing.items() if at.replicas < 3):
        fix = "Add replicas with kafka-reassign-partitions, and set min.insync.replicas=2."
        return Finding("replication", Grade.WARN, f"There are under three replicas of {_some(few)}.", fix)
    return Finding("replication", Grade.OK, "Every topic has three replicas or more, all in sync.")


def judge_deletion(control_state: ControlState) -> Finding:
    if fault := next(filter(None, (shard.trim_fault for shard in control_state.shards.values())), ""):
        detail = f"Expired and erased content is not being deleted. {fault}"
        return Finding(
            "deletion", Grade.FAIL, detail, "Mend that cause. The workers try again by themselves."
        )
    return Finding("deletion", Grade.OK, "No worker has failed to delete expired or erased content.")


def judge_audit(fault: str | None, lag_seconds: float | None) -> Finding:
    """The store answers only once its migrations have run, and never with a schema that is too new."""
    if fault:
        return Finding.failed("audit", fault)
    if lag_seconds is None:
        return Finding(
            "audit", Grade.WARN, "ClickHouse answers, but its lag is unknown.", "Bring Kafka back."
        )
    detail = f"ClickHouse has the current schema, and is {lag_seconds:,.0f} s behind the log."
    if lag_seconds > _MAX_LAG_S:
        return Finding("audit", Grade.WARN, detail, "If that does not shrink, read the projector's log.")
    return Finding("audit", Grade.OK, detail)


async def _check_topics(
    log: Cluster, existing: Mapping[str, Replication], control_state: ControlState, settings: Settings
) -> Finding:
    needed = topics_of(control_state.format, control_state.queues)
    if missing := [topic for topic in needed if topic not in existing]:
        fix = (
            "Unless a role is starting just now, they were deleted. Restarting a role makes them anew, empty."
        )
        return Finding("topics", Grade.FAIL, f"These are missing: {_some(missing)}.", fix)
    try:
        await log.prepare(needed)  # all exist, so this only checks them
    except SettingsError as error:
        return Finding.failed("topics", error)
    if new := sorted(settings.queues.keys() - control_state.queues.keys()):
        detail = f"No running role knows of the queue {_some(new)}."
        return Finding(
            "topics", Grade.WARN, detail, "Reload the settings: send SIGHUP to each role, or to `up`."
        )
    if log.doubts:
        fix = "Have the cluster's administrator compare the topics with what `waybill topics` prints."
        return Finding("topics", Grade.WARN, " ".join(sorted(log.doubts)), fix)
    return Finding("topics", Grade.OK, f"All {len(needed)} are there, and none can lose data.")


async def _check_workers(log: Log) -> Finding:
    try:
        owners = await log.owners()
    except DeniedError as error:
        return Finding.failed("workers", error)
    except UnavailableError:  # as on a cluster where no group has ever formed
        detail = "Kafka knows of no worker, and has no coordinator for their group."
        return Finding("workers", Grade.FAIL, detail, "Start a worker, and check that every broker is up.")
    if unowned := [str(shard) for shard in range(log.shards) if shard not in owners]:
        detail = f"No worker owns shard {_some(unowned)}, so forms there wait."
        return Finding("workers", Grade.FAIL, detail, "Start one with `waybill run worker`, or read its log.")
    return Finding("workers", Grade.OK, f"Every shard is owned, by {_some(sorted({*owners.values()}))}.")


async def _check_unowned_shards(log: Log) -> Finding | None:
    """A shard's owner looks for damage itself, and its notice becomes an alert."""
    try:
        unowned = set(range(log.shards)) - (await log.owners()).keys()
    except UnavailableError:  # which the check of the workers has reported
        return None
    damaged: set[str] = set()
    async with aclosing(log.reader()) as reader:
        for shard in unowned:
            saved = await last_checkpoint(log, reader, shard)
            found = await damaged_topics(log, reader, shard, saved)
            if await last_checkpoint(log, reader, shard) == saved:  # else a worker has just taken it
                damaged |= found
    detail = f"Records are missing from {_some(sorted(damaged))}."
    fix = "Start a worker, which recovers what it can. Then run this again to see what was lost."
    return Finding("damage", Grade.FAIL, detail, fix) if damaged else None


async def _check_times(log: Log, clock: Clock) -> Finding:
    """A checkpoint has its worker's time inside it, and the broker's time on it."""
    compared = False
    async with aclosing(log.reader()) as reader:
        for shard in range(log.shards):
            saved = await last_checkpoint(log, reader, shard)
            if saved is None or not saved.checkpoint.filled_at:  # a move wrote it, with an earlier time
                continue
            place, at, compared = Place(topics.OUTBOX, shard), saved.checkpoint.at, True
            early, late = [await log.offset_at(place, at + skew) for skew in (-MAX_SKEW_MS, MAX_SKEW_MS)]
            if not early <= saved.offset < late:
                detail = (
                    f"Shard {shard}'s last worker and the broker differ by over {MAX_SKEW_MS // 1_000} s."
                )
                return Finding("clock", Grade.FAIL, detail, f"{SET_THE_CLOCK} Then restart that worker.")
            if (ahead := at - clock.now()) > MAX_SKEW_MS:
                detail = f"This machine is at least {ahead // 1_000} s behind the broker."
                return Finding("clock", Grade.FAIL, detail, SET_THE_CLOCK)
    if not compared:
        return Finding("clock", Grade.SKIP, "No worker has written to the log yet.", "Start a worker.")
    return Finding("clock", Grade.OK, "The workers' clocks agree with the broker's.")


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if names[4:] else "")
