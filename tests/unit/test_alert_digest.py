from itertools import pairwise
from random import Random

import pytest

from waybill.admin.notify.alert_digest import Ledger
from waybill.admin.status import Alert

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000


def alert(name="dead_letters", mark=0):
    return Alert(alert=name, subject="", message=f"About {name}.", since="then", mark=mark)


def mailed(firing_at, until, limit=20, step=MINUTE):
    """Each digest by its time, given what fires when."""
    ledger, digests = Ledger(), {}
    for now in range(step, until, step):
        ledger.observe(firing_at(now), now)
        if ledger.is_due(now, limit):
            digests[now] = ledger.digest(now, "http://console/")
            ledger.sent_at.append(now)
            ledger.told(digests[now])
    return digests


def test_alerts_with_one_cause_share_an_email_and_a_later_one_waits_a_quarter_of_an_hour():
    starts = {"disk_full": MINUTE, "kafka_down": 2 * MINUTE, "bounces": 3 * MINUTE}
    digests = mailed(lambda now: [alert(name) for name, start in starts.items() if now >= start], 5 * HOUR)
    assert {at // MINUTE: digest.subject for at, digest in digests.items()} == {
        2: "[Waybill alert] disk_full, kafka_down",
        17: "[Waybill alert] bounces, disk_full, kafka_down",
    }


def test_an_alert_is_told_again_when_it_grows_and_daily_while_it_lasts():
    counts = {0: 3, 1: 1, 2: 2}
    digests = mailed(lambda now: [alert(mark=counts.get(now // HOUR, 2))], 2 * DAY)
    assert list(digests) == [2 * MINUTE, 2 * HOUR, DAY + 2 * HOUR]
    assert ["Still firing" in digest.text for digest in digests.values()] == [False, False, True]


def test_what_came_and_went_between_two_emails_is_told_unless_it_was_brief():
    spells = {"bounces": range(1, 10_000), "provider_hold": range(200, 600), "no_worker": range(200, 230)}
    firing = lambda now: [alert(name) for name, seconds in spells.items() if now // 1_000 in seconds]  # noqa: E731
    _, second = mailed(firing, HOUR, step=10_000).values()
    assert [each.alert for each in second.cleared] == ["provider_hold"]


@pytest.mark.parametrize("limit", [1, 2, 5, 20, 500])
def test_no_storm_breaks_the_gap_or_the_daily_limit_or_ends_in_a_long_silence(limit):
    random = Random(limit)
    times = list(
        mailed(lambda now: [alert(mark=now), *[alert("no_worker")] * random.randrange(2)], 4 * DAY, limit)
    )
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert min(gaps) >= 15 * MINUTE
    assert max(sum(start <= at < start + DAY for at in times) for start in times) <= limit
    assert max(gaps) <= max(15 * MINUTE, DAY / max(limit // 2, 1))


def test_a_clock_that_is_set_back_a_year_silences_nothing():
    ledger = Ledger(sent_at=[366 * DAY])
    for now in (DAY, DAY + 15 * MINUTE):
        ledger.observe([alert()], now)
    assert ledger.is_due(now, 20)


@pytest.mark.parametrize("fails_at", [145 * MINUTE, 23 * HOUR, 40 * HOUR])
def test_junk_that_keeps_raising_an_alert_does_not_delay_the_news_of_a_failure(fails_at):
    digests = mailed(lambda now: [alert("suspect_emergencies", now), *[alert()] * (now >= fails_at)], 2 * DAY)
    told = next(at for at, digest in digests.items() if "dead_letters" in digest.subject)
    assert told - fails_at <= 15 * MINUTE
