"""Ends a hold that no mail comes to probe: nothing waits, or all of it goes to a fallback."""

import asyncio
from dataclasses import dataclass

from msgspec.structs import replace

from waybill.consumers.station import Station
from waybill.domain import holds
from waybill.domain.control import Hold
from waybill.domain.events import HoldLifted, Reason
from waybill.ports import Provider


@dataclass
class _Watch:
    """One hold, under one setup."""

    since: int
    checked_at: int  # elapsed time
    may_be_mended: bool
    checks: int = 0
    check: asyncio.Task[str | None] | None = None


class HealthCheck:
    """Checks go beside the shard's steps. They leave `probe_at` alone, so a new form still probes at once."""

    def __init__(self, station: Station) -> None:
        self._station = station
        self._acted_on: dict[str, int] = {}  # the `since` of each hold that was in force then
        self._watches: dict[str, _Watch] = {}
        self._checks: list[asyncio.Task[str | None]] = []  # one can outlive its hold

    def operator_acted(self) -> None:
        """A restart or a reload is how an operator says that a fault is mended."""
        self._acted_on = {name: hold.since for name, hold in self._station.control_state.holds.items()}
        self._watches = {}

    def run(self) -> None:
        for check in [check for check in self._checks if check.done()]:
            self._checks.remove(check)
            check.result()
        for name, provider in self._station.setup.providers.items():
            hold, watch = self._station.control_state.hold(name), self._watches.pop(name, None)
            if hold:
                if watch is None or watch.since != hold.since:
                    acted = self._acted_on.get(name) == hold.since
                    watch = _Watch(hold.since, self._station.clock.elapsed(), may_be_mended=acted)
                self._watches[name] = watch
                self._follow(hold, watch, provider)

    def _follow(self, hold: Hold, watch: _Watch, provider: Provider) -> None:
        if watch.check is None:
            if self._is_due(hold, watch):
                watch.check = self._check(hold.provider, provider)
        elif watch.check.done():
            fault, now = watch.check.result(), self._station.clock.now()
            watch.check, watch.checked_at = None, self._station.clock.elapsed()
            watch.checks += 1
            if fault:
                watch.may_be_mended = True
            elif self._is_unprobed(hold) and (watch.may_be_mended or self._ends_with_any_pass(hold)):
                self._station.announce(
                    replace(hold, lifted_at=now), HoldLifted(at=now, provider=hold.provider)
                )

    def _is_due(self, hold: Hold, watch: _Watch) -> bool:
        """With a fallback, a pass counts for more after a failure, so the fault is checked while it is fresh."""
        fresh = hold.reason == Reason.ACCOUNT_FAULT and not watch.checks and not watch.may_be_mended
        rested = self._station.clock.elapsed() - watch.checked_at >= holds.gap_ms(hold, watch.checks)
        return (fresh and self._has_fallback(hold)) or (rested and self._is_unprobed(hold))

    def _is_unprobed(self, hold: Hold) -> bool:
        waits = any(
            hold.provider in status.waiting_for for status in self._station.control_state.shards.values()
        )
        return not waits and holds.wants_check(hold, self._station.clock.now())

    def _has_fallback(self, hold: Hold) -> bool:
        setup = self._station.setup
        return any(q.fallback and setup.provider_of(q) == hold.provider for q in setup.queues.values())

    def _ends_with_any_pass(self, hold: Hold) -> bool:
        now, max_delay_ms = self._station.clock.now(), self._station.setup.policy.max_delay_ms
        return holds.ends_with_any_pass(hold, now, max_delay_ms, has_fallback=self._has_fallback(hold))

    def _check(self, name: str, provider: Provider) -> asyncio.Task[str | None] | None:
        """It needs one of the account's connections, but keeps no place in line for it."""
        connections = self._station.accounts[name].connections
        if provider.traits.connections and not connections.ask(_no_wake, urgent=False):
            connections.leave(_no_wake)
            return None
        check = asyncio.create_task(provider.check_key())
        self._checks.append(check)
        connections.use(_no_wake, check)
        check.add_done_callback(connections.release)
        return check


def _no_wake() -> None:
    """Shard 0 takes a step every second."""
