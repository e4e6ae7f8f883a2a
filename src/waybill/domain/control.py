"""What every role shares through the compacted `control` topic. The latest entry under a key wins."""

from collections.abc import Iterable
from typing import assert_never

from msgspec import Struct

FORMAT_VERSION = 2
URGENT = 0
"""The priority of emergencies."""


class Format(Struct, frozen=True):
    """The version of the stored format."""

    version: int


class TemplateRevision(Struct, frozen=True, kw_only=True):
    """Three Jinja sources, under the hash of their text."""

    revision: str
    name: str
    subject: str
    text: str
    html: str


class SettingsRevision(Struct, frozen=True, kw_only=True):
    """The settings as JSON, less secrets, under the hash of that text."""

    revision: str
    document: str


class QueueDefinition(Struct, frozen=True, kw_only=True):
    """How a queue is served. It outlives the queue's settings, so that no backlog is stranded."""

    name: str
    owner: str
    priority: int
    objective_ms: int
    max_attempts: int
    max_age_ms: int
    provider: str
    fallback: str = ""
    prefer_duplicate: bool = False


class Pause(Struct, frozen=True, kw_only=True):
    """A queue's latest pause. It ends at `until`, which a resume sets, and never if that is 0."""

    queue: str
    since: int
    actor: str
    note: str
    until: int = 0
    resumed: bool = False
    rate: float = 0.0  # emails a second after it, until the queue has caught up

    def active(self, now: int) -> bool:
        return not self.resumed and (self.until == 0 or now < self.until)


class CaughtUp(Struct, frozen=True, kw_only=True):
    """The controlled drain after the pause that ended at `until` is over."""

    queue: str
    until: int


class Hold(Struct, frozen=True, kw_only=True):
    """A provider's latest hold. It is in force until `lifted_at` is set."""

    provider: str
    reason: str
    since: int
    probe_at: int
    probes: int = 0
    resets_at: int = 0
    lifted_at: int = 0


class Pace(Struct, frozen=True, kw_only=True):
    """How fast all workers together may call a provider. A `rate` or `limit` of 0 is no limit."""

    provider: str
    at: int
    limit: int
    rate: float
    not_before: int = 0
    max_batch: int = 0  # set while what is left of a quota is being used up


class Demand(Struct, frozen=True):
    """A shard has more work for a provider than it may send now."""

    provider: str
    since: int
    urgent_since: int = 0


class Usage(Struct, frozen=True):
    """Emails that a shard gave a provider on one UTC day, and the provider's own count for the account."""

    provider: str
    day: int
    emails: int
    reported: int = 0


class ShardStatus(Struct, frozen=True, kw_only=True):
    """What a shard's owner tells the others. Written only when it changes."""

    shard: int
    worker: str
    demand: tuple[Demand, ...] = ()
    stopped: dict[str, int] = {}  # queue to the `since` of the pause under which nothing is in flight
    drained: dict[str, int] = {}  # queue to the `until` of the pause whose drain has no work left here
    usage: tuple[Usage, ...] = ()
    redirect_to: str = ""
    trim_fault: str = ""  # why finished and expired content is not being deleted


class Restored(Struct, frozen=True):
    """The log was put back from a backup: work that was open in it may have been sent since."""

    at: int


class SigningKey(Struct, frozen=True):
    """Signs links. Two roles that start together may each add one, and both stay valid."""

    name: str
    secret: bytes


Entry = (
    Format
    | TemplateRevision
    | SettingsRevision
    | QueueDefinition
    | Pause
    | CaughtUp
    | Hold
    | Pace
    | ShardStatus
    | Restored
    | SigningKey
)


def subject_of(entry: Entry) -> str:
    """What an entry is about. With its type, this is its key."""
    match entry:
        case Format() | Restored():
            return ""
        case TemplateRevision() | SettingsRevision():
            return entry.revision
        case QueueDefinition() | SigningKey():
            return entry.name
        case Pause() | CaughtUp():
            return entry.queue
        case Hold() | Pace():
            return entry.provider
        case ShardStatus():
            return str(entry.shard)
        case _:
            assert_never(entry)


class Board:
    """The latest entry under every key."""

    def __init__(self) -> None:
        self.format = 0
        self.templates: dict[str, TemplateRevision] = {}
        self.settings_revisions: set[str] = set()
        self.queues: dict[str, QueueDefinition] = {}
        self.pauses: dict[str, Pause] = {}
        self.caught_up: dict[str, int] = {}
        self.holds: dict[str, Hold] = {}
        self.paces: dict[str, Pace] = {}
        self.shards: dict[int, ShardStatus] = {}
        self.restored_at = 0
        self.signing_keys: dict[str, SigningKey] = {}

    def apply(self, entry: Entry) -> None:
        match entry:
            case Format():
                self.format = max(self.format, entry.version)
            case TemplateRevision():
                self.templates[entry.revision] = entry
            case SettingsRevision():
                self.settings_revisions.add(entry.revision)
            case QueueDefinition():
                self.queues[entry.name] = entry
            case Pause():
                self.pauses[entry.queue] = entry
            case CaughtUp():
                self.caught_up[entry.queue] = entry.until
            case Hold():
                self.holds[entry.provider] = entry
            case Pace():
                self.paces[entry.provider] = entry
            case ShardStatus():
                self.shards[entry.shard] = entry
            case Restored():
                self.restored_at = entry.at
            case SigningKey():
                self.signing_keys[entry.name] = entry
            case _:
                assert_never(entry)

    def has(self, entry: Entry) -> bool:
        """Whether a definition or a revision is already there."""
        match entry:
            case Format():
                return self.format >= entry.version
            case TemplateRevision():
                return entry.revision in self.templates
            case SettingsRevision():
                return entry.revision in self.settings_revisions
            case QueueDefinition():
                return self.queues.get(entry.name) == entry
            case SigningKey():
                return bool(self.signing_keys)  # any one will do
            case _:
                return False

    def pause(self, queue: str, now: int) -> Pause | None:
        pause = self.pauses.get(queue)
        return pause if pause and pause.active(now) else None

    def drain(self, queue: str) -> Pause | None:
        """The pause whose controlled drain is under way."""
        pause = self.pauses.get(queue)
        under_way = pause and pause.resumed and pause.rate and self.caught_up.get(queue) != pause.until
        return pause if under_way else None

    def hold(self, provider: str) -> Hold | None:
        hold = self.holds.get(provider)
        return hold if hold and not hold.lifted_at else None

    def last_stoppage(self, queue: str, providers: Iterable[str], now: int) -> int:
        """When the queue's last pause or its providers' last hold ended. No age accrues before that."""
        pause = self.pauses.get(queue)
        paused_until = 0 if pause is None else now if pause.active(now) else pause.until
        return max([paused_until, *(self.holds[p].lifted_at or now for p in providers if p in self.holds)])
