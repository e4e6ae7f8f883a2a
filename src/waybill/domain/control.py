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


class CurrentTemplate(Struct, frozen=True):
    """The revision of a template that a worker gives the copies, escalations and receipts that it makes."""

    name: str
    revision: str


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
    content_retention_ms: int = 0  # or none, for the top-level one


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
    probed_at: int = 0  # when it began, or was last probed
    retry_at: int = 0  # what its last reply's Retry-After came to
    tentative: bool = False  # so few emails have failed that the fault may be theirs
    wronged: dict[str, int] = {}  # the dead letters that this fault made before it was known, by last attempt


class Refusals(Struct, frozen=True, kw_only=True):
    """The emails that a provider has refused for no known cause since it last accepted one."""

    provider: str
    spell: int = 0  # goes up at each acceptance that ends a run of them
    since: int = 0
    replies: dict[str, str] = {}  # by delivery id
    failed: dict[str, int] = {}  # those that became dead letters, by last attempt


class Setback(Struct, frozen=True, kw_only=True):
    """An emergency is backing off from a provider that is not held, if `since` is set."""

    provider: str
    since: int = 0
    recovered_at: int = 0  # when the last one ended


class Pace(Struct, frozen=True, kw_only=True):
    """How fast all workers together may call a provider. A `rate` or `limit` of 0 is no limit."""

    provider: str
    at: int
    limit: int
    rate: float
    not_before: int = 0
    max_batch: int = 0  # set while what is left of a quota is being used up
    endpoint: str = ""  # that stated the limit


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


class AlertMail(Struct, frozen=True):
    """Emails that the admin role gave a provider on one UTC day."""

    provider: str
    day: int
    emails: int


class Claim(Struct, frozen=True):
    """How many of an account's connections a worker may have open. A `ticket` is its place in line for one."""

    provider: str
    connections: int
    ticket: int = 0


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
    claims: tuple[Claim, ...] = ()  # its worker's
    waiting_for: dict[str, bool] = {}  # the held providers that it has mail for, and whether for an emergency


class Restored(Struct, frozen=True):
    """The log was put back from a backup: work that was open in it may have been sent since."""

    at: int


class SigningKey(Struct, frozen=True):
    """Signs links. Two roles that start together may each add one, and both stay valid."""

    name: str
    secret: bytes


class LinksRevoked(Struct, frozen=True):
    """An erased delivery's links serve nothing, even a file that another form still names."""

    delivery_id: str


class FileLinksExpired(Struct, frozen=True):
    """An expired delivery's links serve no file, even one that another form still names. It can still be answered."""

    delivery_id: str


class ContentStored(Struct, frozen=True, kw_only=True):
    """The content store holds what the shard's `requests` had below `offset` at the time `at`.
    The last record that was copied tells whether a damaged log has used those offsets again."""

    shard: int
    offset: int
    at: int
    last_offset: int
    last_checksum: int


class Suppression(Struct, frozen=True, kw_only=True):
    """No outside mail goes to an address, until `lifted_at` is set. `digest` is a keyed hash of the address."""

    digest: str
    reason: str  # "bounced" or "complained"
    at: int
    delivery_id: str  # whose email that was
    lifted_at: int = 0


Entry = (
    Format
    | TemplateRevision
    | CurrentTemplate
    | SettingsRevision
    | QueueDefinition
    | Pause
    | CaughtUp
    | Hold
    | Refusals
    | Setback
    | Pace
    | AlertMail
    | ShardStatus
    | Restored
    | SigningKey
    | LinksRevoked
    | FileLinksExpired
    | Suppression
    | ContentStored
)


def subject_of(entry: Entry) -> str:
    """What an entry is about. With its type, this is its key."""
    match entry:
        case Format() | Restored():
            return ""
        case TemplateRevision() | SettingsRevision():
            return entry.revision
        case QueueDefinition() | SigningKey() | CurrentTemplate():
            return entry.name
        case Pause() | CaughtUp():
            return entry.queue
        case Hold() | Refusals() | Setback() | Pace() | AlertMail():
            return entry.provider
        case LinksRevoked() | FileLinksExpired():
            return entry.delivery_id
        case Suppression():
            return entry.digest
        case ShardStatus() | ContentStored():
            return str(entry.shard)
        case _:
            assert_never(entry)


class ControlState:
    """The latest entry under every key."""

    def __init__(self) -> None:
        self.format = 0
        self.templates: dict[str, TemplateRevision] = {}
        self.current_templates: dict[str, CurrentTemplate] = {}
        self.settings_revisions: set[str] = set()
        self.queues: dict[str, QueueDefinition] = {}
        self.pauses: dict[str, Pause] = {}
        self.caught_up: dict[str, int] = {}
        self.holds: dict[str, Hold] = {}
        self.refusals: dict[str, Refusals] = {}
        self.setbacks: dict[str, Setback] = {}
        self.paces: dict[str, Pace] = {}
        self.alert_mail: dict[str, AlertMail] = {}
        self.shards: dict[int, ShardStatus] = {}
        self.restored_at = 0
        self.signing_keys: dict[str, SigningKey] = {}
        self.revoked_links: set[str] = set()
        self.expired_file_links: set[str] = set()
        self.suppressions: dict[str, Suppression] = {}
        self.content_stored: dict[int, ContentStored] = {}

    def apply(self, entry: Entry) -> None:
        match entry:
            case Format():
                self.format = max(self.format, entry.version)
            case TemplateRevision():
                self.templates[entry.revision] = entry
            case CurrentTemplate():
                self.current_templates[entry.name] = entry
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
            case Refusals():
                self.refusals[entry.provider] = entry
            case Setback():
                self.setbacks[entry.provider] = entry
            case Pace():
                self.paces[entry.provider] = entry
            case AlertMail():
                self.alert_mail[entry.provider] = entry
            case ShardStatus():
                self.shards[entry.shard] = entry
            case Restored():
                self.restored_at = entry.at
            case SigningKey():
                self.signing_keys[entry.name] = entry
            case LinksRevoked():
                self.revoked_links.add(entry.delivery_id)
            case FileLinksExpired():
                self.expired_file_links.add(entry.delivery_id)
            case Suppression():
                self.suppressions[entry.digest] = entry
            case ContentStored():
                self.content_stored[entry.shard] = entry
            case _:
                assert_never(entry)

    def has(self, entry: Entry) -> bool:
        """Whether a definition or a revision is already there."""
        match entry:
            case Format():
                return self.format >= entry.version
            case TemplateRevision():
                return entry.revision in self.templates
            case CurrentTemplate():
                return self.current_templates.get(entry.name) == entry
            case SettingsRevision():
                return entry.revision in self.settings_revisions
            case QueueDefinition():
                return self.queues.get(entry.name) == entry
            case SigningKey():
                return bool(self.signing_keys)  # any one will do
            case LinksRevoked():
                return entry.delivery_id in self.revoked_links
            case FileLinksExpired():
                return entry.delivery_id in self.expired_file_links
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

    def recovered_at(self, provider: str, *, urgent: bool) -> int:
        """When the provider last came back from a failure that such work need wait out no longer."""
        hold, setback = self.holds.get(provider), self.setbacks.get(provider)
        return max(hold.lifted_at if hold else 0, setback.recovered_at if setback and urgent else 0)

    def emails_today(self, provider: str, day: int, own: tuple[int, Usage] | None = None) -> int:
        """A shard knows its `own` count before the control state does."""
        by_shard = {shard: status.usage for shard, status in self.shards.items()}
        if own:
            by_shard[own[0]] = (own[1],)
        counts = [u for usage in by_shard.values() for u in usage if (u.provider, u.day) == (provider, day)]
        alerts = self.alert_mail.get(provider)
        given = sum(count.emails for count in counts) + (alerts.emails if alerts and alerts.day == day else 0)
        return max([given, *(count.reported for count in counts)])

    def last_stoppage(self, queue: str, providers: Iterable[str], now: int) -> int:
        """When the queue's last pause or its providers' last hold ended. No age accrues before that."""
        pause = self.pauses.get(queue)
        paused_until = 0 if pause is None else now if pause.active(now) else pause.until
        return max([paused_until, *(self.holds[p].lifted_at or now for p in providers if p in self.holds)])
