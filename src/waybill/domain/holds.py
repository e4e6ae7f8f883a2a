"""When a provider is held, and when it is probed."""

from msgspec.structs import replace

from waybill.domain.control import Hold
from waybill.domain.events import Reason
from waybill.domain.replies import Processed, Refusal
from waybill.domain.retry import LONGEST_SPREAD_MS, retry_after_ms

DAY_MS = 86_400_000
QUOTA_REASONS = frozenset({Reason.DAILY_QUOTA, Reason.MONTHLY_QUOTA})
ACCOUNT_REASONS = QUOTA_REASONS | {Reason.ACCOUNT_FAULT}
DOUBTFUL_REASONS = frozenset({Reason.PROVIDER_ERROR, Reason.NO_REPLY})
OUTAGE_REASONS = DOUBTFUL_REASONS | {Reason.UNREACHABLE}

_FIRST_PROBE_MS = 2_000
_RAREST_PROBE_MS = 120_000
_RAREST_OUTAGE_PROBE_MS = 30_000
EMERGENCY_PROBE_MS = 10_000
_UNPROBED_MS = 2_000  # longer than a refused probe takes to be ready again
_LASTING_MS = 60_000
_LONG_RUN = 12  # a short Retry-After can use up attempts in less time than that


class Streak:
    """Failures since the provider last gave any other answer."""

    def __init__(self) -> None:
        self._failures = 0
        self._unreachable = 0
        self._deliveries: set[str] = set()
        self._since = self._until = 0

    def add(self, refusal: Refusal, first_member: str, now: int) -> None:
        self._since, self._until = self._since or now, now
        self._failures += 1
        self._unreachable += refusal.reason is Reason.UNREACHABLE
        if len(self._deliveries) < 3:
            self._deliveries.add(first_member)

    @property
    def is_outage(self) -> bool:
        """One email that the provider chokes on must not stop the rest, so several have to fail."""
        return self._unreachable >= 3 or (self._failures >= 5 and len(self._deliveries) >= 3)

    @property
    def has_lasted(self) -> bool:
        """On a quiet site one email may be all there is, and an outage must not use up its attempts."""
        return self._failures >= (3 if self._until - self._since >= _LASTING_MS else _LONG_RUN)


def hints_at_outage(refusal: Refusal) -> bool:
    return refusal.reason in OUTAGE_REASONS and not refusal.one_mailbox


def is_lifted_by(hold: Hold, outcome: Processed | Refusal) -> bool:
    """A server that puts off one mailbox is up, but has shown nothing about the account."""
    return isinstance(outcome, Processed) or (outcome.one_mailbox and hold.reason in OUTAGE_REASONS)


def hold_after(refusal: Refusal, provider: str, held: Hold | None, now: int) -> Hold:
    """Starts a hold, or goes on with one whose probe was refused."""
    hold = Hold(
        provider=provider,
        reason=refusal.reason.value,
        since=held.since if held else now,
        probes=held.probes if held else 0,
        resets_at=_reset(refusal, now),
        probe_at=0,
        probed_at=now,
        wronged=held.wronged if held else {},
    )
    asked = (retry_after_ms(refusal, now) or 0) if refusal.reason in OUTAGE_REASONS else 0
    due = _next_probe(hold, now)
    if held:  # else an emergency's extra probes would put the next off for ever
        due = min(due, held.probe_at)
    return replace(
        hold,
        probe_at=max(due, now + min(asked, _RAREST_PROBE_MS)),
        retry_at=now + min(asked, DAY_MS) if asked > 0 else 0,
    )


def probing(hold: Hold, now: int) -> Hold:
    """Moves the next probe on before this one goes, so that no other shard sends one too."""
    counted = replace(hold, probes=hold.probes + 1)
    return replace(counted, probe_at=_next_probe(counted, now), probed_at=now)


def probe_time(hold: Hold, now: int) -> int:
    """One that is further off than any wait was set before the clock stepped back, and is overdue."""
    return 0 if hold.probe_at > now + 2 * _RAREST_PROBE_MS else hold.probe_at


def extra_probe_time(hold: Hold, tries: int, now: int, *, urgent: bool) -> int | None:
    """An emergency does not wait for the timer. Nor does new mail, while the fault may be another email's."""
    if not urgent and (tries or not hold.tentative):
        return None
    last = 0 if hold.probed_at > now + _RAREST_OUTAGE_PROBE_MS else hold.probed_at  # the clock stepped back
    return last + (EMERGENCY_PROBE_MS if tries else _FIRST_PROBE_MS)


def is_others_turn(hold: Hold) -> bool:
    """The best emails to probe with may be the very ones at fault, so now and then another goes."""
    every = 4 if hold.reason == Reason.ACCOUNT_FAULT else 8
    return hold.reason not in QUOTA_REASONS and hold.probes % every == every - 1


def wants_check(hold: Hold, now: int) -> bool:
    """Whether to try the key with no mail, since none has come to probe with. That cannot see a quota."""
    if hold.reason in QUOTA_REASONS and not 0 < hold.resets_at <= now:
        return False
    return now - probe_time(hold, now) >= _UNPROBED_MS


def ends_with_any_pass(hold: Hold, now: int, max_delay_ms: int, *, has_fallback: bool) -> bool:
    """A key also passes while its domain is unverified, or while only sending is down. If no mail waits,
    the hold is then of no use, unless it is keeping mail with a fallback."""
    if hold.reason in QUOTA_REASONS or hold.reason == Reason.UNREACHABLE:
        return True
    if has_fallback:  # a wrong guess would cost one refusal here, but leave mail in doubt in an outage
        return hold.reason == Reason.ACCOUNT_FAULT and now - hold.probed_at >= max_delay_ms
    back_by = min(hold.retry_at, hold.probed_at + max_delay_ms) + LONGEST_SPREAD_MS
    return now - back_by >= _UNPROBED_MS  # mail that was told to come back later is waiting too


def gap_ms(hold: Hold, tries: int) -> int:
    rarest = _RAREST_PROBE_MS if hold.reason in ACCOUNT_REASONS else _RAREST_OUTAGE_PROBE_MS
    return min(_FIRST_PROBE_MS << min(tries, 16), rarest)


def _next_probe(hold: Hold, now: int) -> int:
    at = now + gap_ms(hold, hold.probes)
    return min(at, hold.resets_at) if hold.resets_at > now else at


def _reset(refusal: Refusal, now: int) -> int:
    """When a quota comes back, if that is known. A monthly one may follow the billing cycle."""
    if refusal.reason not in QUOTA_REASONS:
        return 0
    if (asked := retry_after_ms(refusal, now) or 0) > 0:
        return now + min(asked, 31 * DAY_MS)
    return (now // DAY_MS + 1) * DAY_MS if refusal.reason is Reason.DAILY_QUOTA else 0
