"""Stopping and restarting a queue. Both work while ClickHouse is down."""

import asyncio
import math

from msgspec import Struct
from msgspec.structs import replace

from waybill.admin.context import checked_note
from waybill.admin.site import Site
from waybill.audit.wording import iso, iso_or_none
from waybill.config.values import parse_duration
from waybill.domain.control import Pause
from waybill.domain.events import Paused, Resumed
from waybill.errors import ChangedError, SettingsError, UnavailableError

_STOP_MARGIN_MS = 15_000  # beyond the providers' timeout, for a dead worker's shards to change hands


class PauseReceipt(Struct, kw_only=True):
    queue: str
    until: str | None
    stopped: bool
    """Whether it is certain that nothing is in flight. The pause stands either way."""
    already_paused: bool
    """If so, the earlier pause stays, and the rest describes it."""
    actor: str
    reason: str


class ResumeReceipt(Struct, kw_only=True):
    queue: str
    was_paused: bool
    rate: float | None


async def pause(
    site: Site, queue: str, actor: str, reason: str, lasting: str = "", *, replacing: bool = False
) -> PauseReceipt:
    """A pause that stands is kept, unless it is asked to replace it."""
    async with site.pausing:
        control_state, now = await site.control_state(), site.clock.now()
        queue, note = site.queue_named(queue), checked_note(reason)
        until = now + _duration(lasting) if lasting.strip() else 0
        standing = None if replacing else control_state.pause(queue, now)
        if standing and standing.until and not 0 < until <= standing.until:
            raise ChangedError(
                f"{queue} is already paused by {standing.actor} until {iso(standing.until)}: {standing.note}. "
                "That pause stays, and yours was not made. To replace it, run `waybill pause` with --replace."
            )
        entry = standing or await _publish(
            site, Pause(queue=queue, since=now, actor=actor, note=note, until=until)
        )
    return PauseReceipt(
        queue=queue,
        until=iso_or_none(entry.until),
        stopped=await _await_stop(site, entry),
        already_paused=standing is not None,
        actor=entry.actor,
        reason=entry.note,
    )


async def resume(
    site: Site, queue: str, actor: str, rate: float = 0, seen: str | None = None
) -> ResumeReceipt:
    """During a controlled drain, it changes the rate or lifts it.

    `seen` is the `since` of the pause that its author saw, or empty if they saw none.
    """
    if not (math.isfinite(rate) and rate >= 0):
        raise SettingsError("The rate must be a number of emails a second, above 0.")
    async with site.pausing:
        control_state, now = await site.control_state(), site.clock.now()
        queue = site.queue_named(queue)
        active = control_state.pause(queue, now)
        standing = active or control_state.drain(queue)
        if standing and seen not in (None, iso(active.since) if active else ""):
            change = f"paused again by {active.actor}: {active.note}" if active else "resumed at a set rate"
            raise ChangedError(f"Since you looked, {queue} was {change}. Nothing was done.")
        if standing:
            ended = replace(standing, resumed=True, until=now, rate=rate)
            await site.control.publish([ended], [Resumed(at=now, queue=queue, actor=actor, rate=rate)])
    return ResumeReceipt(
        queue=queue, was_paused=standing is not None, rate=rate if rate and standing else None
    )


async def _publish(site: Site, entry: Pause) -> Pause:
    """A queue's pauses are ordered by `since`, so it rises even if the clock has stepped back."""
    if earlier := site.control.state.pauses.get(entry.queue):
        entry = replace(entry, since=max(entry.since, earlier.since + 1))
    paused = Paused(at=entry.since, queue=entry.queue, actor=entry.actor, note=entry.note, until=entry.until)
    await site.control.publish([entry], [paused])
    return entry


async def _await_stop(site: Site, entry: Pause) -> bool:
    """A request with large files can outlast the wait."""
    patience = max(provider.timeout for provider in site.settings.providers.values()) + _STOP_MARGIN_MS
    deadline = site.clock.elapsed() + patience
    while not await _has_stopped(site, entry):
        if site.clock.elapsed() > deadline or not entry.active(site.clock.now()):
            return False
        await asyncio.sleep(0.05)
    return True


async def _has_stopped(site: Site, entry: Pause) -> bool:
    """With no worker there is nothing in flight, and the next one reads the pause before it sends."""
    try:
        statuses = (await site.control_state()).shards.values()
    except UnavailableError:  # the receipt then says that the stop is not confirmed
        return False
    heard = sum(status.stopped.get(entry.queue) == entry.since for status in statuses)
    return heard == site.log.shards or not await site.workers()


def _duration(typed: str) -> int:
    try:
        ms = parse_duration(typed)
    except ValueError as error:
        raise SettingsError(f"{error}.") from None
    if not 0 < ms <= 366 * 86_400_000:
        raise SettingsError("A pause can last up to a year. Give no length, and it lasts until `resume`.")
    return ms
