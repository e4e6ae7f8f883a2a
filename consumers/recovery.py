"""Ends a hold that no mail comes to probe: nothing waits, or all of it goes to a fallback."""

import asyncio
from dataclasses import dataclass

from msgspec.structs import replace

from waybill.consumers.station import Station
from waybill.domain import holds
from waybill.domain.control import Hold
from waybill.domain.events import HoldLifted
from waybill.ports import Provider


@dataclass
class _Watch:
    """One hold, under one setup."""

    since: int
    checked_at: int  # elapsed time
    may_be_mended: bool
    checks: int = 0
    check: asyncio.Task[str | None] | None = None


class Recovery:
    """Checks go beside the shard's steps. They leave `probe_at` alone, so a new form still probes at once."""

    def __init__(self, station: Station) -> None:
        self._station = station
        self._acted_on: dict[str, int] = {}  # the `since` of each hold that was in force then
        self._watches: dict[str, _Watch] = {}

    def operator_acted(self) -> None:
        """A restart or a reload is how an operator says that a fault is mended."""
        self._acted_on = {name: hold.since for name, hold in self._station.board.holds.items()}
        self._watches = {}

    def run(self) -> None:
        for name, provider in self._station.setup.providers.items():
            hold, watch = self._station.board.hold(name), self._watches.pop(name, None)
            if hold:
                if watch is None or watch.since != hold.since:
                    acted = self._acted_on.get(name) == hold.since
                    watch = _Watch(hold.since, self._station.clock.elapsed(), may_be_mended=acted)
                self._watches[name] = watch
                self._follow(hold, watch, provider)

    def _follow(self, hold: Hold, watch: _Watch, provider: Provider) -> None:
        now, elapsed = self._station.clock.now(), self._station.clock.elapsed()
        if watch.check is None:
            if holds.wants_check(hold, now) and elapsed - watch.checked_at >= holds.gap_ms(
                hold, watch.checks
            ):
                watch.check = asyncio.create_task(provider.check_key())
        elif watch.check.done():
            fault = watch.check.result()
            watch.check, watch.checked_at, watch.checks = None, elapsed, watch.checks + 1
            if fault:
                watch.may_be_mended = True
            elif holds.wants_check(hold, now) and (watch.may_be_mended or holds.ends_with_any_pass(hold)):
                self._station.announce(
                    replace(hold, lifted_at=now), HoldLifted(at=now, provider=hold.provider)
                )
