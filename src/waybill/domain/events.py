"""Events: the audit trail. No event holds anything that a visitor typed, but for a form's `audit_fields`."""

from enum import StrEnum

from msgspec import Struct


class State(StrEnum):
    PENDING = "pending"
    DEFERRED = "deferred"
    SENT = "sent"
    FAILED = "failed"
    QUARANTINED = "quarantined"
    DISCARDED = "discarded"


class Reason(StrEnum):
    """Why a delivery waits or has failed."""

    RATE_LIMITED = "rate_limited"
    DAILY_QUOTA = "daily_quota"
    MONTHLY_QUOTA = "monthly_quota"
    ACCOUNT_FAULT = "account_fault"
    PROVIDER_ERROR = "provider_error"
    NO_REPLY = "no_reply"
    UNREACHABLE = "unreachable"
    IN_PROGRESS = "in_progress"
    REJECTED = "rejected"

    ATTEMPTS_EXHAUSTED = "attempts_exhausted"
    TOO_OLD = "too_old"
    OUTCOME_UNKNOWN = "outcome_unknown"
    KEY_REUSED = "key_reused"
    UNKNOWN_QUEUE = "unknown_queue"
    UNKNOWN_TEMPLATE = "unknown_template"
    TEMPLATE_ERROR = "template_error"
    LOST = "lost"
    SUPPRESSED = "suppressed"

    PAUSED = "paused"
    DRAINING = "draining"
    SCHEDULED = "scheduled"
    QUEUED = "queued"
    NO_WORKER = "no_worker"


class Cause(StrEnum):
    """Why a linked delivery was made from its case's first."""

    FORWARD = "forward"
    COPY = "copy"
    ESCALATION = "escalation"
    RECEIPT = "receipt"
    CLOSING = "closing"  # tells the visitor that the case is closed


TO_VISITOR = (Cause.RECEIPT, Cause.CLOSING)
"""These go to the content's `reply_to`, and have no `recipients` and no staff links."""

OVER_RATE_LIMIT = "over_rate_limit"
"""The `suspect` of an emergency that came from an address past its rate limit, and tripped nothing else."""
SPAM_CHECK_UNAVAILABLE = "spam_check_unavailable"
"""The `suspect` of a form that the spam check could not judge. An emergency is never suspect for that."""


class DeliveryRequested(Struct, frozen=True, kw_only=True, gc=False):
    """A form was accepted, and its ownership pinned. Step 0 of a delivery."""

    delivery_id: str
    at: int
    form: str
    queue: str
    owner: str
    recipients: tuple[str, ...]
    rule: str
    settings_revision: str
    template_revision: str
    delivery_key: str
    send_at: int = 0
    suspect: str = ""  # the spam check that it tripped
    quarantined: bool = False
    audit_fields: dict[str, str] = {}
    forwarded_from: str = ""
    offset: int = -1  # where its content is in the shard's `requests`; the worker fills it in
    reference: str = ""  # short, and the same for its repeats: what the visitor is shown
    hazard: str = ""  # the kind that a rule with `hazards` found
    possible_hazard: str = ""  # the kind that scored too low for such a rule, and too high to ignore
    timezone: str = ""  # the office's
    source: str = ""  # "import" or "api", if it was not a posted form
    case_id: str = ""  # of a linked delivery: the id of the form's first
    cause: str = ""  # of a linked delivery: a `Cause`
    acknowledge_within_ms: int = 0
    escalate_to: str = ""
    copy_to: tuple[str, ...] = ()
    receipt: bool = False  # its form sends receipts

    @property
    def case(self) -> str:
        """The id that a form shares with every delivery that is linked to it."""
        return self.case_id or self.delivery_id


class Step(Struct, frozen=True, kw_only=True, gc=False):
    """A change of one delivery's state. Only its shard's owner writes one, and `seq` orders them."""

    delivery_id: str
    seq: int
    at: int
    queue: str


class Attempted(Step, frozen=True, kw_only=True):
    """A request to the provider was about to start."""

    attempt: int
    provider: str
    request_key: str
    batch_size: int
    worker: str


class Deferred(Step, frozen=True, kw_only=True):
    """The delivery waits until `next_attempt_at`."""

    attempt: int
    reason: str
    delay_ms: int
    delay_source: str
    next_attempt_at: int
    provider: str = ""
    status: int = 0
    status_class: str = ""
    error_name: str = ""
    request_id: str = ""
    retry_after: str = ""
    in_doubt: bool = False
    charged: bool = False  # the attempt counts against the queue's limit
    new_key: bool = False  # the provider remembers this refusal, so the next attempt takes another key
    max_batch: int = 0  # if set, the most emails that may share its next request
    backed_off_at: int = 0  # if the provider's recovery would end the wait, when the attempt was made


class Sent(Step, frozen=True, kw_only=True):
    """The provider accepted the email. That is not yet delivery."""

    attempt: int
    provider: str
    provider_message_id: str
    replayed: bool = False
    refused_recipients: tuple[str, ...] = ()


class Failed(Step, frozen=True, kw_only=True):
    """The delivery is parked, and is not tried again unless someone replays it."""

    attempt: int
    reason: str
    provider: str = ""
    status: int = 0
    status_class: str = ""
    error_name: str = ""
    new_key: bool = False  # the provider remembers this refusal, so a replay takes another key


class Quarantined(Step, frozen=True, kw_only=True):
    """The form looks like spam. It is parked, and sent only if someone replays it."""

    reason: str


class FailedOver(Step, frozen=True, kw_only=True):
    """The next attempt goes to the queue's fallback, because its own provider is held."""

    provider: str
    previous_provider: str
    reason: str


class BroughtForward(Step, frozen=True, kw_only=True):
    """The provider has recovered, so the delivery is now due at the earlier `next_attempt_at`."""

    provider: str
    next_attempt_at: int


class Reissued(Step, frozen=True, kw_only=True):
    """An emergency was still in doubt when its key could tell no more. It goes once more,
    marked as a possible repeat."""

    provider: str


class Intervention(Step, frozen=True, kw_only=True):
    """A step that an operator's command caused. `note` is the reason that they gave."""

    command_id: str
    action: str
    actor: str
    note: str


class Correction(Intervention, frozen=True, kw_only=True):
    """Afterwards the delivery is deferred if it has a `next_attempt_at`, and pending if not."""

    owner: str
    recipients: tuple[str, ...]
    template_revision: str
    previous_queue: str
    previous_owner: str
    previous_template_revision: str
    next_attempt_at: int


class Replayed(Correction, frozen=True, kw_only=True):
    """An operator revived a parked delivery, or gave a waiting one another template revision."""

    released_at: int = 0  # if its outcome was unknown, when the operator chose to send it again


class Reassigned(Correction, frozen=True, kw_only=True):
    """An operator handed the delivery to another queue."""


class Discarded(Intervention, frozen=True, kw_only=True):
    """The delivery was withdrawn, and is not tried again: by an operator, an erasure or quarantine's expiry."""

    in_doubt: bool = False  # the provider may have taken an earlier attempt


class MarkedSent(Intervention, frozen=True, kw_only=True):
    """An unknown outcome was settled as sent, by an operator or by the provider's feedback."""


class Remark(Struct, frozen=True, kw_only=True, gc=False):
    """A fact about a delivery that leaves its state alone. Any role may write one, more than once:
    its type, `delivery_id` and `ref` identify it."""

    delivery_id: str
    ref: str
    at: int


class Duplicate(Remark, frozen=True, kw_only=True):
    """The submission whose reference is `ref` repeated this delivery, and was not sent."""


class Forwarded(Remark, frozen=True, kw_only=True):
    """An operator sent this delivery's content on to another queue, as the delivery `ref`."""

    queue: str
    actor: str
    note: str


class Feedback(Remark, frozen=True, kw_only=True):
    """The provider's later word: delivered, delayed, bounced, complained, suppressed or failed.
    `ref` is the webhook's id, and `at` the provider's own time."""

    provider: str
    provider_message_id: str
    feedback: str
    recipients: tuple[str, ...] = ()


class ContentRead(Remark, frozen=True, kw_only=True):
    """Someone looked at what the visitor wrote."""

    actor: str


class Erased(Remark, frozen=True, kw_only=True):
    """The content may no longer be shown or sent."""

    actor: str
    note: str


class LegalHoldPlaced(Remark, frozen=True, kw_only=True):
    """Neither retention nor an erasure may delete the content, until the hold is released."""

    actor: str
    note: str


class LegalHoldReleased(Remark, frozen=True, kw_only=True):
    """Retention applies again, and an erasure that waited for the hold goes ahead."""

    actor: str
    note: str


class CaseRemark(Remark, frozen=True, kw_only=True):
    """A fact about a form and all that is linked to it. Only the shard's owner writes one, on the form's
    first delivery. `via` is the delivery that it concerns, and `turn` orders those of one case."""

    via: str
    turn: int = 0


class Linked(CaseRemark, frozen=True, kw_only=True):
    """The delivery `ref` was made from `via`, in `queue`. An escalation's `reason` is "unacknowledged",
    "bounced", "failed" or "outcome_unknown", and that of a form sent back to review is "disowned"."""

    queue: str
    cause: str
    reason: str = ""


class Response(CaseRemark, frozen=True, kw_only=True):
    """What a person did about a case. `ref` is their command's id, and `actor` is "link" for a link in mail."""

    actor: str
    note: str


class Acknowledged(Response, frozen=True, kw_only=True):
    """Someone is dealing with it, so it does not escalate."""


class Closed(Response, frozen=True, kw_only=True):
    """It has been dealt with. That acknowledges it too."""


class Reopened(Response, frozen=True, kw_only=True):
    """It is unacknowledged and open again."""


class Disowned(Response, frozen=True, kw_only=True):
    """Those who got `via` say that it is not theirs. It is unacknowledged and open, and goes to review."""


class DeadlineSet(CaseRemark, frozen=True, kw_only=True):
    """Unless the case is acknowledged by `due_at`, `via` escalates. With no `due_at`, only its failure does
    that. It replaces any earlier deadline of `via`, and a `reason` says what brought it forward."""

    queue: str
    due_at: int
    within_ms: int
    escalate_to: str
    reason: str = ""


class EscalationCancelled(CaseRemark, frozen=True, kw_only=True):
    """`via` will not escalate, since it was "discarded", "erased" or "reassigned". If the first delivery was
    discarded or erased, nothing in the case will."""

    reason: str


class EscalationEnded(CaseRemark, frozen=True, kw_only=True):
    """`via` was due to escalate, for `reason`, and nobody else was told. The `obstacle` is "end_of_chain",
    "no_content", "discarded", or "restored" if a restore or a damaged log may have lost what happened at its
    deadline."""

    queue: str
    reason: str
    obstacle: str


class CopyFailed(CaseRemark, frozen=True, kw_only=True):
    """The copy `via` did not arrive. The `reason` is "bounced", "failed" or "outcome_unknown". Or it is
    "unknown_queue", and `via` is the delivery that could not be copied."""

    queue: str
    reason: str


class ReceiptWithheld(CaseRemark, frozen=True, kw_only=True):
    """The visitor got no receipt, because of the "address_limit" or the "daily_cap"."""

    reason: str


class Notice(Struct, frozen=True, kw_only=True, gc=False):
    """A fact about a queue, a provider or a shard."""

    at: int


class Paused(Notice, frozen=True, kw_only=True):
    """An operator stopped a queue, until `until` if that is set."""

    queue: str
    actor: str
    note: str
    until: int = 0


class Resumed(Notice, frozen=True, kw_only=True):
    """An operator restarted a queue, at `rate` emails a second until it catches up if that is set."""

    queue: str
    actor: str
    rate: float = 0.0


class SuppressionLifted(Notice, frozen=True, kw_only=True):
    """An operator let mail go again to the outside address that `caused_by` had bounced from."""

    caused_by: str
    actor: str
    note: str


class Held(Notice, frozen=True, kw_only=True):
    """Sending through a provider stopped, but for probes."""

    provider: str
    reason: str
    status: int
    error_name: str


class HoldLifted(Notice, frozen=True, kw_only=True):
    """A probe got through."""

    provider: str


class ShardTaken(Notice, frozen=True, kw_only=True):
    """A worker took a shard, on which nothing had been done since `idle_since`.
    It ends every earlier `Blocked` of that shard."""

    shard: int
    worker: str
    idle_since: int


class Blocked(Notice, frozen=True, kw_only=True):
    """From now until the next such event, this is why a queue's ready work on one shard does not go.
    An empty `cause` says that nothing blocks it."""

    shard: int
    queue: str
    cause: str
    detail: str


class CommandApplied(Notice, frozen=True, kw_only=True):
    """A shard's owner finished a command. `refused` gives each target that it left alone, and why."""

    shard: int
    command_id: str
    part: int
    applied: int
    refused: dict[str, str]


class SetAside(Notice, frozen=True, kw_only=True):
    """A record could not be decoded. A copy is in the `unreadable` topic."""

    shard: int
    topic: str
    offset: int


class FilesExpired(Notice, frozen=True, kw_only=True):
    """Files that no open or retained delivery named were deleted."""

    count: int


class ContentExpired(Notice, frozen=True, kw_only=True):
    """`count` forms passed their retention and were deleted. A legal hold kept `held` others.
    Format 1 gave instead the `offset` below which a shard's `requests` were deleted."""

    shard: int = 0
    offset: int = 0
    count: int = 0
    held: int = 0


class ContentSearched(Notice, frozen=True, kw_only=True):
    """Someone searched what visitors wrote. The words are not recorded."""

    actor: str


class ErasureRecorded(Notice, frozen=True, kw_only=True):
    """An erasure's receipt, as JSON. The `held` deliveries are erased once their legal hold is released."""

    receipt_id: str
    actor: str
    note: str
    held: tuple[str, ...]
    receipt: str


class LogDamaged(Notice, frozen=True, kw_only=True):
    """These topics no longer held what a shard had read or written. Of the open deliveries that this
    touched, some were `recovered`, and the `lost` ones are dead letters."""

    shard: int
    topics: tuple[str, ...]
    recovered: int
    lost: int


class SpamCheckFailed(Notice, frozen=True, kw_only=True):
    """The spam check gave no verdict. Each intake writes at most one of these a minute."""

    cause: str


Event = (
    DeliveryRequested
    | Quarantined
    | BroughtForward
    | Reissued
    | FailedOver
    | Attempted
    | Deferred
    | Sent
    | Failed
    | Replayed
    | Reassigned
    | Discarded
    | MarkedSent
    | Duplicate
    | Forwarded
    | Feedback
    | ContentRead
    | Erased
    | LegalHoldPlaced
    | LegalHoldReleased
    | Linked
    | Acknowledged
    | Closed
    | Reopened
    | Disowned
    | DeadlineSet
    | EscalationCancelled
    | EscalationEnded
    | CopyFailed
    | ReceiptWithheld
    | Paused
    | Resumed
    | SuppressionLifted
    | Held
    | HoldLifted
    | ShardTaken
    | Blocked
    | CommandApplied
    | SetAside
    | FilesExpired
    | ContentExpired
    | ContentSearched
    | ErasureRecorded
    | LogDamaged
    | SpamCheckFailed
)
