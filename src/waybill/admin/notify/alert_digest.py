"""When an email of alerts is due, and what it says."""

from collections.abc import Iterator

from msgspec import Struct

from waybill.admin.alerts import by_key
from waybill.admin.status import Alert
from waybill.audit.incidents import DAY_MS
from waybill.audit.wording import iso

SUBJECT = "[Waybill alert]"
GAP_MS = 900_000
_BRIEF_MS = 60_000  # an alert that clears sooner, with nobody told, is not worth an email
_NAMED_IN_SUBJECT = 4
_RAISED_BY_VISITORS = ("suspect_emergencies", "possible_hazards", "receipts_capped", "refused_outside")
"""Anyone can raise these at will, so they may not spend the emails that a failure needs."""


class Entry(Struct):
    """An alert that is firing, or whose end nobody has been told of."""

    alert: Alert
    first_seen: int
    cleared_at: int = 0
    told_mark: int | None = None

    @property
    def is_news(self) -> bool:
        return self.told_mark is None or (not self.cleared_at and self.alert.mark > self.told_mark)


class Digest(Struct, frozen=True):
    subject: str
    text: str
    firing: list[Alert]
    cleared: list[Alert]


class Ledger(Struct):
    """What there is to tell, and when people were last told."""

    entries: list[Entry] = []
    sent_at: list[int] = []  # of the last day

    def observe(self, alerts: list[Alert], now: int) -> None:
        firing = by_key(alerts)
        for entry in self.entries:
            if alert := firing.pop((entry.alert.alert, entry.alert.subject), None):
                if entry.told_mark is not None:
                    entry.told_mark = None if entry.cleared_at else min(entry.told_mark, alert.mark)
                entry.alert, entry.cleared_at = alert, 0
            else:
                entry.cleared_at = entry.cleared_at or now
        self.entries = [entry for entry in self.entries if not _was_brief(entry)]
        self.entries += [Entry(alert, now) for alert in firing.values()]
        # A time in the future, left by a clock that was set back, must not silence the alerts until then.
        self.sent_at = [min(at, now) for at in self.sent_at if now - at < DAY_MS]

    def is_due(self, now: int, daily_limit: int) -> bool:
        """The second half of the limit is spread over a day, so that a bad night leaves no long silence.
        What merely cleared is not worth any of that half."""
        left = daily_limit - len(self.sent_at)
        sparing = left <= daily_limit // 2
        gap = max(GAP_MS, DAY_MS // max(daily_limit // 2, 1)) if sparing else GAP_MS
        if left <= 0 or (self.sent_at and now - self.sent_at[-1] < gap):
            return False
        # One that has only just fired waits an evaluation, for the others that its cause will raise.
        entries = [entry for entry in self.entries if entry.first_seen != now]
        if not self.sent_at:  # a day has passed, so it is time for a reminder
            return bool(entries)
        news = [entry for entry in entries if entry.is_news or (entry.cleared_at and not sparing)]
        if all(entry.alert.alert in _RAISED_BY_VISITORS for entry in news):
            rested = now - self.sent_at[-1] >= DAY_MS // max(daily_limit // 5, 1)
            return bool(news) and (rested or len(self.sent_at) < daily_limit // 4)
        return True

    def digest(self, now: int, console: str) -> Digest:
        firing = [entry for entry in self.entries if not entry.cleared_at]
        cleared = [entry for entry in self.entries if entry.cleared_at]
        firing.sort(key=lambda entry: not entry.is_news)
        sections = {
            "New, or worse than before": [entry for entry in firing if entry.is_news],
            "Still firing": [entry for entry in firing if not entry.is_news],
            "Cleared": cleared,
        }
        paragraphs = [text for title, entries in sections.items() for text in _section(title, entries)]
        advice = (
            f"See `waybill status`, or the console at {console}. The runbook has an entry for each alert."
        )
        return Digest(
            subject=f"{SUBJECT} {_titles(firing) or f'cleared: {_titles(cleared)}'}",
            text="\n\n".join([f"Waybill's alerts as of {iso(now)}.", *paragraphs, advice]) + "\n",
            firing=[entry.alert for entry in firing],
            cleared=[entry.alert for entry in cleared],
        )

    def told(self, digest: Digest) -> None:
        firing, cleared = by_key(digest.firing), by_key(digest.cleared)
        for entry in list(self.entries):
            key = entry.alert.alert, entry.alert.subject
            if key in firing:
                entry.told_mark = firing[key].mark
            elif key in cleared and entry.cleared_at:
                self.entries.remove(entry)


def _was_brief(entry: Entry) -> bool:
    return (
        entry.told_mark is None and bool(entry.cleared_at) and entry.cleared_at - entry.first_seen < _BRIEF_MS
    )


def _section(title: str, entries: list[Entry]) -> Iterator[str]:
    if entries:
        yield f"{title}:"
    for entry in entries:
        until = f" until {iso(entry.cleared_at)}" if entry.cleared_at else ""
        yield f"- {entry.alert.title}, from {entry.alert.since}{until}\n  {entry.alert.message}"


def _titles(entries: list[Entry]) -> str:
    more = len(entries) - _NAMED_IN_SUBJECT
    return ", ".join(entry.alert.title for entry in entries[:_NAMED_IN_SUBJECT]) + f" and {more} more" * (
        more > 0
    )
