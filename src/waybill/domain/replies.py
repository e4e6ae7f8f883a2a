"""The few outcomes to which every provider's replies are reduced."""

from msgspec import Struct

from waybill.domain.attaching import DEFAULT_MAX_EMAIL_BYTES
from waybill.domain.events import Reason


class Verdict(Struct, frozen=True, gc=False):
    """What became of one email in a request that the provider processed."""

    accepted: bool
    message_id: str = ""
    error_name: str = ""
    refused_recipients: tuple[str, ...] = ()
    account_fault: bool = False  # it was not accepted, through no fault of its own


class Processed(Struct, frozen=True, kw_only=True):
    """The provider ruled on each email, in the order that they were sent."""

    verdicts: tuple[Verdict, ...]
    status: int = 200
    replayed: bool = False

    def refusal_of(self, verdict: Verdict) -> "Refusal":
        reason = Reason.ACCOUNT_FAULT if verdict.account_fault else Reason.REJECTED
        return Refusal(reason=reason, status=self.status, error_name=verdict.error_name, remembered=True)

    @property
    def account_fault(self) -> "Refusal | None":
        """If the account gave out part of the way through a batch."""
        return next((self.refusal_of(each) for each in self.verdicts if each.account_fault), None)


class Refusal(Struct, frozen=True, kw_only=True):
    """The request as a whole did not succeed, or is not known to have.

    Every text here reaches the audit trail, so none may come from a provider's message.
    """

    reason: Reason
    status: int = 0
    error_name: str = ""
    request_id: str = ""
    retry_after: str = ""  # as received
    date: str = ""  # the reply's Date header
    in_doubt: bool = False  # this try may have been accepted
    remembered: bool = False  # the provider will repeat this refusal under the same key
    replayed: bool = False  # this is such a repeat
    one_mailbox: bool = False  # the server works, and has put off only these recipients
    may_be_the_email: bool = False  # it is taken for a fault of the account, but one email can draw it
    may_be_the_files: bool = False  # a smaller email might get through
    may_be_the_account: bool = False  # it is a rejection, but other mail may yet be refused alike
    ours: bool = False  # the fault is on Waybill's side, and says nothing about the provider

    @property
    def status_class(self) -> str:
        return f"{self.status // 100}xx" if self.status else "none"


class Reply(Struct, frozen=True):
    """An outcome, and what its headers said about the account."""

    outcome: Processed | Refusal
    limit: int | None = None  # requests a second
    remaining: int | None = None
    used_today: int | None = None  # emails
    unknown_addresses: tuple[str, ...] = ()  # the server says that these recipients do not exist


class Traits(Struct, frozen=True, kw_only=True):
    """What a worker must know about a provider to use it safely."""

    endpoint: str  # kind and address, less secrets: a key means nothing at any other
    max_batch: int
    key_memory_ms: int  # 0: it has no idempotency keys
    max_in_flight: int  # requests at once from one shard
    connections: int = 0  # for the whole account, each with one request at a time; 0 is no limit
    max_email_bytes: int = DEFAULT_MAX_EMAIL_BYTES  # on the wire; a provider may lower it as it learns
    is_email: bool = True
