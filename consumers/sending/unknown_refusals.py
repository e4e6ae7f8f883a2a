"""Tells an account's fault from an email's, when an SMTP server refuses for good in words that are not known.

If different emails are refused alike and none is accepted, it is the account. If one is refused, others are
accepted, and it is refused again, it is the email. With no other mail to go by, it is taken for the email,
and the control state remembers that in case a later one shows otherwise.
"""

from collections import OrderedDict
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from waybill.consumers.live_config import LiveConfig
from waybill.domain.control import URGENT, Refusals
from waybill.domain.events import Reason
from waybill.domain.replies import Refusal
from waybill.domain.work import Delivery

T = TypeVar("T")

_TRIES = 4
_CROWD = 4
_LISTED = 100
_REMEMBERED = 20_000


class Blame(Enum):
    ACCOUNT = auto()
    EMAIL = auto()
    UNDECIDED = auto()


class _Refused(NamedTuple):
    spell: int
    tries: int


def is_unexplained(refusal: Refusal) -> bool:
    """An API names what it refuses, with a 4xx."""
    return refusal.reason is Reason.REJECTED and refusal.status >= 500 and not refusal.one_mailbox


class Unexplained:
    """For one provider. The evidence is on the control state, since each email may be with another worker."""

    def __init__(self, config: LiveConfig, provider: str) -> None:
        self._config = config
        self._provider = provider
        self._refused: OrderedDict[str, _Refused] = OrderedDict()

    @property
    def known(self) -> Refusals:
        return self._config.control_state.refusals.get(self._provider) or Refusals(provider=self._provider)

    def after_acceptance(self) -> Refusals:
        return Refusals(provider=self._provider, spell=self.known.spell + 1)

    def blame(self, member: Delivery, refusal: Refusal, now: int) -> tuple[Blame, Refusals]:
        """Whose fault it is, and the evidence with this refusal added."""
        known, name = self.known, member.pinned.delivery_id
        last = self._refused.pop(name, _Refused(known.spell, 0))
        if last.spell < known.spell:
            blame, replies = Blame.ACCOUNT if self._could_fail_over(member) else Blame.EMAIL, known.replies
        else:
            reply = f"{refusal.status} {refusal.error_name}"
            replies = _latest(known.replies | {name: reply})
            blame = self._weigh(member, [*replies.values()].count(reply), last.tries + 1)
        if blame is not Blame.EMAIL:
            self._remember(name, _Refused(known.spell, last.tries + 1))
        failed = _latest(known.failed | {name: member.attempt}) if blame is Blame.EMAIL else known.failed
        return blame, replace(known, since=known.since or now, replies=replies, failed=failed)

    def _weigh(self, member: Delivery, alike: int, tries: int) -> Blame:
        """Two bad emails can come together, so other mail first gets a moment in which to be accepted."""
        held = self._config.control_state.hold(self._provider)
        if alike >= _CROWD or (alike >= 2 and (tries >= 2 or held)):
            return Blame.ACCOUNT
        if tries >= 2 and self._could_fail_over(member):
            return Blame.ACCOUNT
        return Blame.EMAIL if tries >= _TRIES else Blame.UNDECIDED

    def _could_fail_over(self, member: Delivery) -> bool:
        """An emergency is not given up while another provider might take it."""
        queue = self._config.queue(member.pinned.queue)
        others = self._config.setup.providers.keys() - {self._provider}
        urgent = queue.priority == URGENT and not member.pinned.suspect
        return urgent and queue.fallback in others and not self._config.control_state.hold(queue.fallback)

    def _remember(self, name: str, refused: _Refused) -> None:
        self._refused[name] = refused
        if len(self._refused) > _REMEMBERED:
            self._refused.popitem(last=False)


def _latest(by_id: dict[str, T]) -> dict[str, T]:
    return dict([*by_id.items()][-_LISTED:])
