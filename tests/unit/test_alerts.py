import pytest

from waybill.admin.alerts import ADVISORY_ALERTS, Alerts
from waybill.admin.console.health_badges import headline_badge, queue_badge
from waybill.admin.metrics import exposition
from waybill.admin.status import Alert, DiskStatus, HoldStatus, ProviderStatus, QueueStatus, Status
from waybill.audit.incidents import Damage, Incidents
from waybill.audit.status_figures import CaseFigures, Named

MINUTE = 60_000


def status(hold=None, system=None, **figures):
    queue = {
        "objective_seconds": 3600,
        "oldest_age_seconds": 0,
        "open": 0,
        "priority": 2,
        "held": bool(hold),
        **figures,
    }
    unset = dict.fromkeys(["pause", "drain_rate", "diverted_to"])
    pace = dict.fromkeys(["limit", "pace", "requests_per_second", "share_of_limit"])
    held = hold and HoldStatus(reason=hold, since="", next_probe_at="", resets_at=None)
    return Status(
        at="",
        queues=[QueueStatus(queue="leasing", owner="team", paused=False, **unset, **queue)],
        providers=[ProviderStatus(provider="main", hold=held, **pace)],
        **{"shards": 2, "unowned_shards": 0, "projection_lag_seconds": 0, **(system or {})},
    )


def firing(alerts, at, **given):
    return [alert.alert for alert in alerts.evaluate(status(**given), at)]


def test_throttling_within_the_objective_is_no_alert():
    assert firing(Alerts([]), 1, open=500, deferred=500, attempts={"4xx": 500}, oldest_age_seconds=3599) == []


def test_a_visitors_bad_address_pages_nobody_and_hides_no_failed_report():
    assert firing(Alerts([]), 1, dead_letters=2, refused_outside=2) == ["refused_outside"]
    assert "refused_outside" in ADVISORY_ALERTS
    assert firing(Alerts([]), 1, dead_letters=3, refused_outside=2) == ["dead_letters", "refused_outside"]


def test_age_past_the_objective_fires_keeps_its_start_and_clears():
    alerts = Alerts([])
    (first,) = alerts.evaluate(status(oldest_age_seconds=3601), MINUTE)
    (later,) = alerts.evaluate(status(oldest_age_seconds=3700), 2 * MINUTE)
    assert (first.alert, first.subject, later.since) == ("queue_age", "leasing", first.since)
    assert firing(alerts, 3 * MINUTE) == []


def test_a_backlog_must_grow_for_five_minutes_and_hold_late_work():
    def run(counts, age):
        alerts = Alerts([])
        return [
            firing(alerts, n * MINUTE, open=count, oldest_age_seconds=age) for n, count in enumerate(counts)
        ]

    assert run([0, 10, 20, 30, 40, 50, 45], age=100) == [[]] * 5 + [["backlog_growth"], []]
    assert not any(run([0, 900, 800, 700, 600, 500], age=100))
    assert not any(run([0, 10, 20, 30, 40, 50], age=0))


def test_a_restart_of_the_workers_is_no_alert_but_their_absence_is():
    alerts, gone = Alerts([]), {"unowned_shards": 2}
    assert [firing(alerts, at, system=gone) for at in (0, 29_000, 30_000)] == [[], [], ["no_worker"]]


def test_an_alert_does_not_clear_just_because_its_source_is_down():
    alerts = Alerts([])
    assert firing(alerts, 0, hold="daily_quota", dead_letters=1) == ["dead_letters", "provider_hold"]
    down = {"audit_fault": "down", "kafka_fault": "down"}
    assert firing(alerts, 1, system=down) == ["dead_letters", "provider_hold"]
    assert firing(alerts, MINUTE, system=down) == [
        "audit_down",
        "dead_letters",
        "kafka_down",
        "provider_hold",
    ]
    assert firing(alerts, 2 * MINUTE) == []


def test_an_audit_that_is_filling_again_neither_clears_nor_raises_what_it_counts():
    alerts, behind = Alerts([]), {"projection_lag_seconds": 86_400}
    assert firing(alerts, 0, dead_letters=1) == ["dead_letters"]
    assert firing(alerts, 1, system=behind, unknown_outcomes=1) == ["dead_letters"]
    assert firing(alerts, MINUTE, system=behind) == ["audit_down", "dead_letters"]
    unknown = {"projection_lag_seconds": None}
    assert firing(alerts, 2 * MINUTE, system=unknown, unknown_outcomes=1) == ["audit_down", "dead_letters"]
    assert firing(alerts, 3 * MINUTE) == []


def test_a_growing_backlog_stays_firing_through_a_restart():
    alerts = Alerts([Alert(alert="backlog_growth", subject="leasing", message="", since="before")])
    counts = [100, 200, 300, 400, 500, 600, 500]
    told = [firing(alerts, n * MINUTE, open=count, oldest_age_seconds=100) for n, count in enumerate(counts)]
    assert told == [["backlog_growth"]] * 6 + [[]]


def test_every_alert_is_a_gauge_whether_or_not_it_fires_and_an_unknown_figure_is_absent():
    held = status(hold="account_fault", open=None)
    held.alerts = Alerts([]).evaluate(held, 0)
    lines = exposition(held).decode().splitlines()
    assert 'waybill_alert{alert="provider_hold",subject="main"} 1.0' in lines
    assert 'waybill_alert{alert="queue_age",subject="leasing"} 0.0' in lines
    assert not [line for line in lines if line.startswith("waybill_queue_open")]


def test_brief_recoveries_do_not_start_a_grace_afresh_but_a_calm_spell_does():
    def run(seconds_down):
        alerts = Alerts([])
        faults = ((at, {"kafka_fault": "down"} if at in seconds_down else {}) for at in range(0, 600, 10))
        return [at for at, fault in faults if firing(alerts, at * 1_000, system=fault)]

    assert run({0, 10, 30, 50, 60}) == [50, 60]
    assert run({0, 10, 20, 200, 210, 220, 400}) == []


@pytest.mark.parametrize(
    ("given", "name", "words"),
    [
        (
            {"system": {"disk": DiskStatus(9 * 10**8, 10**10, True, False)}},
            "disk_space",
            "900 MB of 10,000 MB",
        ),
        (
            {"system": {"restarts": {"kafka": 3, "intake": 2}}},
            "restart_loop",
            "kafka process has ended 3 times",
        ),
        ({"system": {"incidents": Incidents(takeovers=6)}}, "restart_loop", "6 times"),
        ({"system": {"incidents": Incidents(spam_check_fault="a bad secret")}}, "spam_check", "a bad secret"),
        ({"unjudged": 2}, "spam_check", "for a person: 2"),
        ({"dead_letters": 2, "refused_outside": 2}, "refused_outside", "or suppressed: 2"),
        ({"system": {"incidents": Incidents(set_aside=1)}}, "unreadable_records", ": 1"),
        (
            {"system": {"incidents": Incidents(damage=Damage("2027-01-04T09:00:00Z", ["requests"], 5, 7))}},
            "log_damaged",
            "recovered: 5. Lost: 7",
        ),
        ({"lost": 4}, "log_damaged", "for a person: 4"),
        ({"system": {"trim_fault": "Kafka denies Delete."}}, "deletion_failing", "Kafka denies Delete."),
    ],
)
def test_an_alert_names_its_cause(given, name, words):
    (alert,) = Alerts([]).evaluate(status(**given), 0)
    assert alert.alert == name
    assert words in alert.message


@pytest.mark.parametrize(
    ("given", "badge", "reassures"),
    [
        ({}, "Clear", True),
        ({"open": 3, "oldest_age_seconds": 5}, "In time", True),
        ({"open": 3, "oldest_age_seconds": 5, "catch_up_seconds": 4_000}, "At risk", True),
        ({"open": 3, "oldest_age_seconds": 5, "hold": "daily_quota"}, "On hold", False),
        ({"dead_letters": 1}, "Needs a person", False),
        ({"open": 3, "system": {"unowned_shards": 2}}, "No worker", False),
        ({"system": {"projection_lag_seconds": 600}}, "Not known", False),
    ],
)
def test_no_badge_reassures_wrongly_even_before_an_alert_fires(given, badge, reassures):
    now = status(**given)
    assert queue_badge(now, now.queues[0]).text == badge
    assert (headline_badge(now).text == "No alerts") == reassures


def test_an_unanswered_report_is_named_outlasts_an_audit_outage_and_clears_when_acknowledged():
    alerts, cases = Alerts([]), CaseFigures(unanswered=Named(1, ["01GAS"], 5))
    (alert,) = alerts.evaluate(status(system={"cases": cases}), 1)
    assert (alert.alert, alert.mark, "01GAS" in alert.message) == ("unanswered", 5, True)
    assert firing(alerts, 2, system={"audit_fault": "It is down."}) == ["unanswered"]
    assert firing(alerts, 3, system={"cases": CaseFigures()}) == []


def test_every_overdue_report_after_a_restore_is_in_one_alert():
    cases = CaseFigures(
        overdue_after_restore=Named(900, ["01A", "01B"], 5), failed_copies=Named(1, ["01C"], 5)
    )
    assert firing(Alerts([]), 1, system={"cases": cases}) == ["failed_copies", "overdue_after_restore"]
