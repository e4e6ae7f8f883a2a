"""What to take of a form that is not plainly fine: one past its rate limit, suspect, or short of room.

An emergency's text is the last thing to give way.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from msgspec.structs import replace

from waybill.domain.content import Content
from waybill.domain.events import OVER_RATE_LIMIT, SPAM_CHECK_UNAVAILABLE
from waybill.ports import Clock
from waybill.producers.endpoint.disk_room import Disk, Rank
from waybill.producers.endpoint.problems import Problem, unavailable
from waybill.producers.endpoint.uploads import NO_ROOM, Uploads
from waybill.producers.endpoint.visitors import Limiter
from waybill.producers.pinning import Pinned

OVER_LIMIT_TEXT_BYTES = 64 * 1024
OVER_LIMIT_FILE_BYTES = 25_000_000
EMERGENCIES_OVER_LIMIT = 5
"""A minute from one address: of each kind of hazard, and of each other route to an emergency."""
SUSPECT_FILE_BYTES = 50_000_000
"""A day, for each spam check. Emergencies that only passed their rate limit have ten times that."""

_REPEATS_OVER_LIMIT = 5
_CHECKS_OVER_LIMIT = 60
_SMALL_BYTES = 16 * 1024
_DAY_MS = 86_400_000

Check = Callable[[], Awaitable[str]]


class OverLimit(NamedTuple):
    visitor: bytes
    wait_ms: int

    def refusal(self) -> Problem:
        seconds = -(-self.wait_ms // 1_000)
        detail = f"Too many forms have come from your address. Send this again in {seconds} seconds."
        return Problem(429, detail, headers=[("retry-after", str(seconds))])


class Triage:
    def __init__(self, clock: Clock, disk: Disk) -> None:
        self._clock = clock
        self._disk = disk
        self._over_limit = Limiter()
        self._suspect_files = Limiter(window_ms=_DAY_MS)

    async def suspicion(self, text: Pinned, check: Check | None, over: OverLimit | None) -> str:
        """`text` is the form without its files. Raises `Problem` if it is past its limit and stays so."""
        suspect = text.request.event.suspect
        if over and (suspect or not text.urgent or not self._has_allowance(over, text)):
            raise over.refusal()
        # A flood must not be passed on to the verifier, which might then turn everyone away.
        if check and not suspect and (not over or self._take(over.visitor, _CHECKS_OVER_LIMIT)):
            suspect = await check()
        if suspect == SPAM_CHECK_UNAVAILABLE and text.urgent:
            suspect = ""
        if over and (suspect or not self._spend_allowance(over, text)):
            raise over.refusal()
        return OVER_RATE_LIMIT if over else suspect

    async def taken(self, text: Pinned, suspect: str, uploads: Uploads | None) -> Content:
        """With those of its files that could be stored. Raises `Problem` if there is no room for the text,
        or if the visitor had better be asked what to do about the files."""
        is_junk = suspect not in ("", OVER_RATE_LIMIT, SPAM_CHECK_UNAVAILABLE)
        if _rank(text, is_junk) < self._disk.lowest_taken():
            raise unavailable()
        if not uploads:
            return text.request.content
        if not self._may_keep(suspect, uploads):
            uploads.lose_all(NO_ROOM)
        files = await uploads.store(hurry=text.urgent)
        if uploads.fault and not (text.urgent or is_junk):
            raise uploads.fault
        return replace(text.request.content, files=tuple(files), not_received=uploads.not_received())

    def _may_keep(self, suspect: str, uploads: Uploads) -> bool:
        if suspect in ("", SPAM_CHECK_UNAVAILABLE):
            return True
        if suspect != OVER_RATE_LIMIT and self._disk.is_low:
            return False
        most = SUSPECT_FILE_BYTES * (10 if suspect == OVER_RATE_LIMIT else 1)
        return not self._suspect_files.wait_ms(suspect.encode(), most, self._clock.elapsed(), uploads.size)

    def _has_allowance(self, over: OverLimit, text: Pinned) -> bool:
        key, most = self._allowance(over, text)
        return self._over_limit.used(key, self._clock.elapsed()) < most

    def _spend_allowance(self, over: OverLimit, text: Pinned) -> bool:
        key, most = self._allowance(over, text)
        same = over.visitor + text.key
        return self._take(key, most) and (key == same or self._take(same, _REPEATS_OVER_LIMIT))

    def _allowance(self, over: OverLimit, text: Pinned) -> tuple[bytes, int]:
        """Junk spends only the allowance of its own kind, and a repeat spends only its own."""
        same, event = over.visitor + text.key, text.request.event
        if self._over_limit.used(same, self._clock.elapsed()):
            return same, _REPEATS_OVER_LIMIT
        return over.visitor + f"{event.rule}\0{event.hazard}".encode(), EMERGENCIES_OVER_LIMIT

    def _take(self, key: bytes, most: int) -> bool:
        return not self._over_limit.wait_ms(key, most, self._clock.elapsed())


def _rank(text: Pinned, is_junk: bool) -> Rank:
    """The last of the disk is for short messages: a few very long ones would use it up, as junk would."""
    if is_junk or text.size > _SMALL_BYTES:
        return Rank.ORDINARY if text.urgent else Rank.JUNK
    return Rank.EMERGENCY if text.urgent else Rank.ORDINARY
