"""Checks a held provider's key when no mail comes to probe it: nothing waits, or all goes to a fallback."""

import asyncio
from dataclasses import dataclass

from msgspec.structs import replace

from waybill.consumers.announcer import Announcement
from waybill.consumers.live_config import LiveConfig
from waybill.consumers.sending.accounts import Accounts
from waybill.domain import holds
from waybill.domain.control import Hold
from waybill.domain.events import HoldLifted, Reason
from waybill.ports import Clock, Provider


@dataclass
class _CheckedHold:
    """Of one hold, under one setup."""

    since: int
    checked_at: int  # elapsed time
    may_be_mended: bool
    checks: int = 0
    check: asyncio.Task[str | None] | None = None


class HealthCheck:
    """Checks go beside the shard's steps. They leave `probe_at` alone, so a new form still probes at once."""

    def __init__(self, config: LiveConfig, accounts: Accounts, clock: Clock) -> None:
        self._config = config
        self._accounts = accounts
        self._clock = clock
        self._acted_on: dict[str, int] = {}  # the `since` of each hold that was in force then
        self._by_provider: dict[str, _CheckedHold] = {}
        self._checks: list[asyncio.Task[str | None]] = []  # one can outlive its hold

    def operator_acted(self) -> None:
        """A restart or a reload is how an operator says that a fault is mended."""
        self._acted_on = {name: hold.since for name, hold in self._config.control_state.holds.items()}
        self._by_provider = {}

    def run(self) -> list[Announcement]:
        """Gives the holds that it lifts."""
        lifted: list[Announcement] = []
        for check in [check for check in self._checks if check.done()]:
            self._checks.remove(check)
            check.result()
        for name, provider in self._config.setup.providers.items():
            hold, checked = self._config.control_state.hold(name), self._by_provider.pop(name, None)
            if hold:
                if checked is None or checked.since != hold.since:
                    acted = self._acted_on.get(name) == hold.since
                    checked = _CheckedHold(hold.since, self._clock.elapsed(), may_be_mended=acted)
                self._by_provider[name] = checked
                if self._has_passed(hold, checked, provider):
                    now = self._clock.now()
                    lifted += [replace(hold, lifted_at=now), HoldLifted(at=now, provider=name)]
        return lifted

    def _has_passed(self, hold: Hold, checked: _CheckedHold, provider: Provider) -> bool:
        """Starts a check if one is due, and judges one that has ended."""
        if checked.check is None and self._is_due(hold, checked):
            checked.check = self._check(hold.provider, provider)
        if checked.check is None or not checked.check.done():
            return False
        fault = checked.check.result()
        checked.check, checked.checked_at = None, self._clock.elapsed()
        checked.checks += 1
        if fault:
            checked.may_be_mended = True
            return False
        return self._is_unprobed(hold) and (checked.may_be_mended or self._ends_with_any_pass(hold))

    def _is_due(self, hold: Hold, checked: _CheckedHold) -> bool:
        """With a fallback, a pass counts for more after a failure, so the fault is checked while it is fresh."""
        fresh = hold.reason == Reason.ACCOUNT_FAULT and not checked.checks and not checked.may_be_mended
        rested = self._clock.elapsed() - checked.checked_at >= holds.gap_ms(hold, checked.checks)
        return (fresh and self._has_fallback(hold)) or (rested and self._is_unprobed(hold))

    def _is_unprobed(self, hold: Hold) -> bool:
        waits = any(
            hold.provider in status.waiting_for for status in self._config.control_state.shards.values()
        )
        return not waits and holds.wants_check(hold, self._clock.now())

    def _has_fallback(self, hold: Hold) -> bool:
        setup = self._config.setup
        return any(q.fallback and setup.provider_of(q) == hold.provider for q in setup.queues.values())

    def _ends_with_any_pass(self, hold: Hold) -> bool:
        now, max_delay_ms = self._clock.now(), self._config.setup.policy.max_delay_ms
        return holds.ends_with_any_pass(hold, now, max_delay_ms, has_fallback=self._has_fallback(hold))

    def _check(self, name: str, provider: Provider) -> asyncio.Task[str | None] | None:
        """It needs one of the account's connections, but keeps no place in line for it."""
        connections = self._accounts[name].connections
        if provider.traits.connections and not connections.has_spare():
            return None
        check = asyncio.create_task(provider.check_key())
        self._checks.append(check)
        connections.use(None, check)
        check.add_done_callback(connections.release)
        return check
