"""Open work, as a shard keeps it in its own topics."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, TypedDict

from msgspec import Struct
from msgspec.structs import replace

from waybill.domain.content import Content, File
from waybill.domain.events import TO_VISITOR, DeliveryRequested, Event, Reason, Reissued

MAX_MEMBERS = 100
MAX_BATCH_BYTES = 1024 * 1024
"""Of its members' records on `requests`."""


class StepFields(TypedDict):
    delivery_id: str
    seq: int
    at: int
    queue: str


class Progress(Struct, frozen=True, kw_only=True, gc=False):
    """How far a delivery has got."""

    seq: int = 0
    attempt: int = 0
    charged: int = 0  # the attempts that count against the queue's limit
    generation: int = 0  # of its request key
    max_batch: int = MAX_MEMBERS
    first_attempt_at: int = 0
    released_at: int = 0  # when an operator last chose to send it again
    parked: str = ""  # the reason, or "quarantined"
    erased: bool = False
    corrected_seq: int = 0  # of an operator's last replay or reassignment
    backed_off_by: str = ""  # the provider whose failure it is waiting out
    backed_off_at: int = 0  # when the request that failed was made
    link_files: bool = False  # it did not get through with attachments
    reissued: bool = False  # it may have gone already, under an earlier key
    timer: str = ""  # it is no delivery but a `Timer`, with the event and content of the one that it watches


class Delivery(Progress, frozen=True):
    """An open delivery, with its content. `pinned` changes only by an operator's recorded action."""

    pinned: DeliveryRequested
    content: Content
    size: int  # of its record on `requests`
    request: bytes = b""  # that record, or nothing once it is out of date
    next_attempt_at: int = 0

    @property
    def goes_outside(self) -> bool:
        """Whether it is mail to a visitor or a customer, and not to staff."""
        return self.pinned.source == "api" or self.pinned.cause in TO_VISITOR

    def next_step(self, at: int) -> StepFields:
        """The fields that every step has."""
        pinned = self.pinned
        return {"delivery_id": pinned.delivery_id, "seq": self.seq + 1, "at": at, "queue": pinned.queue}


class FrozenRequest(Struct, frozen=True, kw_only=True, rename={"frozen_at": "sealed_at"}):
    """The exact request that a batch's members went out in."""

    stored_as: ClassVar[str] = "Seal"

    provider: str
    endpoint: str
    request_key: str
    body: bytes  # an LZ4 frame
    worker: str
    attempted_at: int
    frozen_at: int  # on the shard's steady clock, as is the next
    doubt_since: int = 0
    probe: bool = False  # the provider was on hold
    keyed: bool = False  # the provider is known to have idempotency keys
    files: tuple[File, ...] = ()  # those attached
    lists_files: bool = False  # format 1 did not, and attached them all

    def doubted(self) -> "FrozenRequest":
        return replace(self, doubt_since=self.doubt_since or self.frozen_at)

    def attached(self, first: Delivery) -> tuple[File, ...]:
        return self.files if self.lists_files else first.content.files


class DeliveryBatch(Struct, frozen=True):
    """A list of deliveries: the record of the queue, due, delay, parked and outbox topics.

    With a frozen request it is an envelope. Outside `outbox` that means it is in doubt, and its members stay together.
    """

    members: tuple[Delivery, ...]
    frozen: FrozenRequest | None = None
    ripe_at: int = 0  # in a delay tier, on the shard's steady clock

    @property
    def size(self) -> int:
        return sum(member.size for member in self.members) + (len(self.frozen.body) if self.frozen else 0)


class Decision(NamedTuple):
    """What happened, and the deliveries that are still to be kept."""

    events: Sequence[Event]
    kept: DeliveryBatch

    @property
    def may_have_gone(self) -> bool:
        """Whether the provider may have taken those that are kept."""
        unknown = any(member.parked == Reason.OUTCOME_UNKNOWN for member in self.kept.members)
        return bool(self.kept.frozen) or unknown or any(isinstance(event, Reissued) for event in self.events)


class Run(Progress, frozen=True):
    """Neighbours in a batch that have got equally far, each as the bytes of its `Request`."""

    requests: list[bytes]
    next_attempts: list[int] = []  # one for each, unless none has a time


class StoredBatch(Struct, frozen=True, rename={"frozen": "seal"}):
    """A batch as it is written. Copying requests, and sharing progress, is ten times faster than
    encoding each member."""

    stored_as: ClassVar[str] = "StoredParcel"

    runs: list[Run]
    frozen: FrozenRequest | None = None
    ripe_at: int = 0
