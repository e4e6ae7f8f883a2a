"""How things stand. Kafka and ClickHouse each say what they can while the other is down."""

import asyncio
from collections import defaultdict

from msgspec import Struct
from msgspec.structs import replace

from waybill.admin.backlog import oldest_waiting
from waybill.admin.context import AdminContext
from waybill.admin.job_failures import TELLING, JobFailures
from waybill.admin.quarantine import expires_soon_in
from waybill.audit.incidents import Incidents
from waybill.audit.recent_activity import WINDOW_S
from waybill.audit.status_figures import CaseFigures, Figures, PossibleHazards, QueueFigures
from waybill.audit.wording import iso, iso_or_none
from waybill.disk import space_at
from waybill.domain.control import QueueDefinition
from waybill.embedded.restarts import Restarts
from waybill.errors import WaybillError

_PATIENCE_S = 10
_STALLED_S = 10
_BEHIND_S = 60


class PauseStatus(Struct, kw_only=True):
    since: str
    until: str | None
    actor: str
    reason: str


class QueueStatus(Struct, kw_only=True):
    """A figure is null while the audit is down."""

    queue: str
    owner: str
    objective_seconds: float
    paused: bool
    pause: PauseStatus | None
    drain_rate: float | None
    diverted_to: str | None
    oldest_age_seconds: float
    priority: int
    held: bool
    """Its provider is on hold, and so is any fallback."""
    open: int | None = None
    deferred: int | None = None
    oldest_due_at: str | None = None
    dead_letters: int | None = None
    unknown_outcomes: int | None = None
    refused_outside: int | None = None
    """The dead letters to visitors or customers that were rejected or suppressed."""
    quarantined: int | None = None
    lost: int | None = None
    unjudged: int | None = None
    last_quarantined_at: str | None = None
    quarantine_expires_in_seconds: float | None = None
    """Null until it is time to warn of that."""
    bounces: int | None = None
    unacknowledged: int | None = None
    overdue: int | None = None
    oldest_unacknowledged_at: str | None = None
    attempts: dict[str, int] | None = None
    arrivals_per_second: float | None = None
    sent_per_second: float | None = None
    catch_up_seconds: float | None = None
    """At the last minute's rates. Null if the backlog is not shrinking."""


class HoldStatus(Struct, kw_only=True):
    reason: str
    since: str
    next_probe_at: str
    resets_at: str | None


class ProviderStatus(Struct, kw_only=True):
    provider: str
    hold: HoldStatus | None
    limit: int | None
    pace: float | None
    requests_per_second: float | None
    share_of_limit: float | None


class WorkerStatus(Struct):
    worker: str
    shards: list[int]


class DiskStatus(Struct):
    free_bytes: int
    total_bytes: int
    is_low: bool
    is_full: bool


class Alert(Struct, frozen=True, kw_only=True):
    alert: str
    subject: str  # a queue, a provider, a process, a job or nothing
    message: str
    since: str = ""
    mark: int = 0  # a count or a time, which rises when there is more to tell

    @property
    def title(self) -> str:
        return f"{self.alert} {self.subject}".strip()


class Status(Struct, kw_only=True):
    at: str
    queues: list[QueueStatus] = []
    providers: list[ProviderStatus] = []
    workers: list[WorkerStatus] = []
    shards: int = 0
    unowned_shards: int | None = None
    projection_lag_seconds: float | None = None
    set_aside: int | None = None
    undefined_queue: int | None = None
    """Dead letters from another producer, which named a queue that does not exist."""
    possible_hazards: PossibleHazards | None = None
    cases: CaseFigures | None = None
    incidents: Incidents | None = None
    disk: DiskStatus | None = None
    restarts: dict[str, int] = {}
    """Of each of `up`'s processes, in the last ten minutes."""
    admin_faults: dict[str, str] = {}
    """Why each of the admin role's own jobs failed, until it next succeeds."""
    trim_fault: str | None = None
    redirect_all_to: str | None = None
    kafka_fault: str | None = None
    audit_fault: str | None = None
    window_seconds: float = float(WINDOW_S)
    alerts: list[Alert] = []

    @property
    def audit_is_behind(self) -> bool:
        """Its figures are then of some time in the past: of months ago, while a lost store fills again."""
        return (self.projection_lag_seconds or 0) > _BEHIND_S


async def measure(context: AdminContext, faults: JobFailures) -> Status:
    status = Status(at=iso(context.clock.now()))
    figures, _ = await asyncio.gather(_ask_audit(context, status), _ask_kafka(context, status, faults))
    oldest: dict[str, int] | None = None
    # A stalled projection knows nothing of newer forms, and must not hide their age.
    with faults.job("backlog"):
        if not status.kafka_fault and (not figures or (status.projection_lag_seconds or 0) > _STALLED_S):
            oldest = await oldest_waiting(context)
    control_state, settings = context.control.state, context.settings
    for name, queue in sorted(
        (control_state.queues | settings.definitions()).items(), key=lambda q: (q[1].priority, q[0])
    ):
        known = figures.queues.get(name, QueueFigures()) if figures else None
        if known and oldest is not None and status.audit_is_behind:
            known = replace(known, oldest_age_seconds=0.0)
        line = _queue(context, queue, known, (oldest or {}).get(name, 0))
        if name in settings.queues or line.oldest_age_seconds or _has_work(line):
            status.queues.append(line)
    if figures:
        defined = {*control_state.queues, *settings.queues}
        status.undefined_queue = sum(
            q.dead_letters for name, q in figures.queues.items() if name not in defined
        )
    status.providers = [_provider(context, name, figures) for name in settings.providers]
    redirects = [
        settings.redirect_all_to,
        *(shard.redirect_to for shard in control_state.shards.values() if status.workers),
    ]
    status.redirect_all_to = next(filter(None, redirects), None)
    status.trim_fault = next(
        filter(None, (shard.trim_fault for shard in control_state.shards.values())), None
    )
    _look_at_machine(context, status, faults)
    # While Kafka or the audit is down, its own alert says all that the jobs which need it could.
    outage = status.kafka_fault or status.audit_fault
    status.admin_faults = {job: cause for job, cause in faults.causes.items() if not outage or job in TELLING}
    return status


def _look_at_machine(context: AdminContext, status: Status, faults: JobFailures) -> None:
    status.restarts = Restarts(context.data_dir).counts(context.clock.now())
    with faults.job("disk"):
        space = space_at(context.data_dir)
        status.disk = DiskStatus(space.free, space.total, space.is_low, is_full=space.spare <= 0)


async def _ask_audit(context: AdminContext, status: Status) -> Figures | None:
    try:
        async with asyncio.timeout(_PATIENCE_S):
            figures = await context.audit.figures()
    except (WaybillError, TimeoutError) as error:
        status.audit_fault = str(error) or "ClickHouse did not answer in time."
        return None
    status.set_aside, status.incidents = figures.set_aside, figures.incidents
    status.possible_hazards, status.cases = figures.possible_hazards, figures.cases
    return figures


async def _ask_kafka(context: AdminContext, status: Status, faults: JobFailures) -> None:
    try:
        await context.control_state()
    except WaybillError as error:
        status.kafka_fault = str(error)
        return
    status.shards = context.log.shards
    with faults.job("workers"):  # it fails for a moment in a rebalance
        owners, shards = await context.log.owners(), defaultdict(list)
        for shard, worker in sorted(owners.items()):
            shards[worker].append(shard)
        status.workers = [WorkerStatus(*pair) for pair in shards.items()]
        status.unowned_shards = context.log.shards - len(owners)
    with faults.job("lag"):
        async with asyncio.timeout(_PATIENCE_S):
            status.projection_lag_seconds = (await context.audit.lag()).seconds


def _queue(
    context: AdminContext, queue: QueueDefinition, figures: QueueFigures | None, oldest_at: int
) -> QueueStatus:
    control_state, now = context.control.state, context.clock.now()
    pause, drain, settings = (
        control_state.pause(queue.name, now),
        control_state.drain(queue.name),
        context.settings.queues.get(queue.name),
    )
    line = QueueStatus(
        queue=queue.name,
        owner=queue.owner,
        priority=queue.priority,
        held=all(map(control_state.hold, filter(None, (queue.provider, queue.fallback)))),
        objective_seconds=queue.objective_ms / 1_000,
        paused=pause is not None,
        pause=None
        if pause is None
        else PauseStatus(
            since=iso(pause.since), until=iso_or_none(pause.until), actor=pause.actor, reason=pause.note
        ),
        drain_rate=drain.rate if drain else None,
        diverted_to=(settings.divert_to or None) if settings else None,
        oldest_age_seconds=max(0, now - oldest_at) / 1_000 if oldest_at else 0.0,
    )
    if figures:
        for name in set(QueueFigures.__struct_fields__) - {"oldest_age_seconds", "first_spam_at"}:
            setattr(line, name, getattr(figures, name))
        if figures.first_spam_at:
            line.quarantine_expires_in_seconds = expires_soon_in(context, queue.name, figures.first_spam_at)
        line.oldest_age_seconds = max(line.oldest_age_seconds, figures.oldest_age_seconds)
        sending = drain.rate if drain and figures.sent_per_second else figures.sent_per_second
        gaining = sending - figures.arrivals_per_second
        if not line.oldest_age_seconds:
            line.catch_up_seconds = 0.0
        elif gaining > 0 and not (pause or line.held):
            line.catch_up_seconds = round(figures.open / gaining, 1)
    return line


def _has_work(line: QueueStatus) -> bool:
    return bool(line.open or line.dead_letters or line.unknown_outcomes or line.quarantined)


def _provider(context: AdminContext, name: str, figures: Figures | None) -> ProviderStatus:
    hold, pace = context.control.state.hold(name), context.control.state.paces.get(name)
    used = figures.requests_per_second.get(name, 0.0) if figures else None
    return ProviderStatus(
        provider=name,
        hold=None
        if hold is None
        else HoldStatus(
            reason=hold.reason,
            since=iso(hold.since),
            next_probe_at=iso(hold.probe_at),
            resets_at=iso_or_none(hold.resets_at),
        ),
        limit=(pace.limit or None) if pace else None,
        pace=(pace.rate or None) if pace else None,
        requests_per_second=used,
        share_of_limit=round(used / pace.limit, 3) if pace and pace.limit and used is not None else None,
    )
