"""Finds an email whose own refusal looks like a fault of the account, which would hold all the others.

A firewall may answer a visitor's text with a 403, and a server may refuse to relay to one address.
"""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from waybill.domain.work import Delivery

_STRIKES = 2
_REMEMBERED = 20_000


class _Refused(NamedTuple):
    attempt: int
    accepted: int
    strikes: int


class PoisonMessages:
    """For one provider, from one worker's replies alone: another worker may have another key."""

    def __init__(self) -> None:
        self.accepted = 0
        """Requests that the provider has processed."""
        self._refused: OrderedDict[str, _Refused] = OrderedDict()

    def is_among(self, members: Sequence[Delivery]) -> bool:
        """Call it with each request that is refused so. A strike is a refusal that follows an earlier one
        of the same email, with other mail accepted in between."""
        found = False
        for member in members:
            last = self._refused.pop(member.pinned.delivery_id, None)
            struck = last is not None and last.attempt < member.attempt and last.accepted < self.accepted
            strikes = (last.strikes if last else 0) + struck
            self._refused[member.pinned.delivery_id] = _Refused(member.attempt, self.accepted, strikes)
            found |= struck and strikes >= _STRIKES
        while len(self._refused) > _REMEMBERED:
            self._refused.popitem(last=False)
        return found
