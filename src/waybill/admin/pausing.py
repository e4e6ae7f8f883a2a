"""Stopping and restarting a queue. Both work while ClickHouse is down."""

import asyncio
import math
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from waybill.admin.desk import Desk, checked_note
from waybill.audit.wording import iso_or_none
from waybill.config.values import parse_duration
from waybill.domain.control import Pause
from waybill.domain.events import Paused, Resumed
from waybill.errors import SettingsError, UnavailableError

_STOP_MARGIN_MS = 15_000  # beyond the providers' timeout, for a dead worker's shards to change hands


class PauseReceipt(Struct, kw_only=True):
    queue: str
    until: str | None
    stopped: bool
    """Whether it is certain that nothing is in flight. The pause stands either way."""


class ResumeReceipt(Struct, kw_only=True):
    queue: str
    was_paused: bool
    rate: float | None


async def pause(desk: Desk, queue: str, actor: str, reason: str, lasting: str = "") -> PauseReceipt:
    await desk.board()
    queue, note, now = desk.queue_named(queue), checked_note(reason), desk.clock.now()
    until = now + _duration(lasting) if lasting.strip() else 0
    entry = Pause(queue=queue, since=now, actor=actor, note=note, until=until)
    await desk.control.publish([entry], [Paused(at=now, queue=queue, actor=actor, note=note, until=until)])
    patience = max(provider.timeout for provider in desk.settings.providers.values()) + _STOP_MARGIN_MS
    deadline = desk.clock.elapsed() + patience
    while not (stopped := await _has_stopped(desk, entry)) and desk.clock.elapsed() < deadline:
        if not entry.active(desk.clock.now()):
            break
        await asyncio.sleep(0.05)
    return PauseReceipt(queue=queue, until=iso_or_none(until), stopped=stopped)


async def resume(desk: Desk, queue: str, actor: str, rate: float = 0) -> ResumeReceipt:
    """During a controlled drain, it changes the rate or lifts it."""
    if not (math.isfinite(rate) and rate >= 0):
        raise SettingsError("The rate must be a number of emails a second, above 0.")
    board, now = await desk.board(), desk.clock.now()
    queue = desk.queue_named(queue)
    standing = board.pause(queue, now) or board.drain(queue)
    if standing:
        ended = replace(standing, resumed=True, until=now, rate=rate)
        await desk.control.publish([ended], [Resumed(at=now, queue=queue, actor=actor, rate=rate)])
    return ResumeReceipt(
        queue=queue, was_paused=standing is not None, rate=rate if rate and standing else None
    )


async def _has_stopped(desk: Desk, entry: Pause) -> bool:
    """With no worker there is nothing in flight, and the next one reads the pause before it sends."""
    with suppress(UnavailableError):
        statuses = (await desk.board()).shards.values()
        heard = sum(status.stopped.get(entry.queue) == entry.since for status in statuses)
        return heard == desk.log.shards or not await desk.workers()
    return False


def _duration(typed: str) -> int:
    try:
        ms = parse_duration(typed)
    except ValueError as error:
        raise SettingsError(f"{error}.") from None
    if not 0 < ms <= 366 * 86_400_000:
        raise SettingsError("A pause can last up to a year. Give no length, and it lasts until `resume`.")
    return ms
