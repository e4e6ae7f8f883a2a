"""Alerts by email, against the sandbox, on a clock that the test moves. There is no Kafka."""

from types import SimpleNamespace

import pytest

from tests.support.sandbox import SandboxServer
from tests.support.smtp import DROP, SmtpServer
from tests.support.starter import starter
from waybill.admin.notify.mail import AlertMailer
from waybill.admin.status import Alert, Status
from waybill.config.load import load_settings
from waybill.domain.control import ControlState, Hold, ShardStatus, Usage
from waybill.errors import UnavailableError
from waybill.sandbox import Fault

DAY = 20_000
WEBHOOK = '[alerts]\nwebhook_url = "http://127.0.0.1:9/unused"\n'


class Office:
    def __init__(self, folder, sandbox, *edits, add=""):
        settings = load_settings(starter(folder, ("http://127.0.0.1:8025", sandbox.url), *edits, add=add))
        self.now, self.control_state = DAY * 86_400_000, ControlState()
        clock = SimpleNamespace(now=lambda: self.now, elapsed=lambda: self.now)
        control = SimpleNamespace(state=self.control_state, publish=self._publish)
        self._site = SimpleNamespace(
            settings=settings, data_dir=settings.data_dir, clock=clock, control=control
        )
        self.restart()

    def restart(self):
        self._mailer = AlertMailer(self._site)

    async def live_through(self, minutes, *titles, **figures):
        """Gives the last complaint."""
        alerts = [
            Alert(alert=t.partition(" ")[0], subject=t.partition(" ")[2], message="Bad.") for t in titles
        ]
        for _ in range(minutes * 2):
            self.now, complaint = self.now + 30_000, ""
            try:
                await self._mailer.tell(Status(at="", alerts=alerts, **figures))
            except UnavailableError as error:
                complaint = str(error)
        return complaint

    async def _publish(self, entries):
        for entry in entries:
            self.control_state.apply(entry)


def recipients(sandbox):
    return [email.json["to"] for email in sandbox.alerts]


@pytest.mark.parametrize(
    ("add", "firing", "expected"),
    [
        ("", "kafka_down", [["review@example.com"]]),
        ('[alerts]\nto = "boss@example.com"', "kafka_down", [["boss@example.com"]]),
        ("[alerts]\nto = []", "kafka_down", []),
        (WEBHOOK, "kafka_down", []),
        (WEBHOOK + 'to = ["boss@example.com"]', "kafka_down", [["boss@example.com"]]),
        (WEBHOOK, "admin_fault webhook", [["review@example.com"]]),
    ],
)
async def test_who_is_mailed(tmp_path, sandbox, add, firing, expected):
    assert not await Office(tmp_path, sandbox, add=add).live_through(2, firing, kafka_fault="down")
    assert recipients(sandbox) == expected


async def test_staging_mails_only_its_one_address(tmp_path, sandbox):
    office = Office(tmp_path, sandbox, ("data_dir =", 'redirect_all_to = "qa@example.com"\ndata_dir ='))
    await office.live_through(2, "bounces")
    assert recipients(sandbox) == [["qa@example.com"]]


async def test_a_restart_neither_repeats_an_email_nor_hurries_or_forgets_the_next(tmp_path, sandbox):
    office = Office(tmp_path, sandbox)
    for _ in range(5):
        await office.live_through(2, "bounces", *["disk_space"] * len(sandbox.alerts))
        office.restart()
    assert len(sandbox.alerts) == 1
    await office.live_through(30, "bounces", "disk_space")
    assert [email.json["subject"] for email in sandbox.alerts][1:] == ["[Waybill alert] disk_space, bounces"]


@pytest.mark.parametrize("trouble", ["held", "refusing", "down"])
async def test_a_second_provider_carries_the_news_of_the_first(tmp_path, sandbox, trouble):
    with SandboxServer() as spare:
        add = f'[providers.spare]\nurl = "{spare.url}"\nsender = "forms@example.com"'
        office = Office(tmp_path, sandbox, add=add)
        if trouble == "held":
            office.control_state.apply(
                Hold(provider="main", reason="daily_quota", since=1, probe_at=office.now + 10**6)
            )
        elif trouble == "refusing":
            sandbox.configure(api_key="another")
        else:
            sandbox.stop()
        assert not await office.live_through(2, "provider_hold main")
        assert (len(sandbox.alerts), len(spare.alerts)) == (0, 1)


async def test_a_hold_that_no_worker_probes_is_not_believed(tmp_path, sandbox):
    office = Office(tmp_path, sandbox)
    office.control_state.apply(
        Hold(provider="main", reason="unreachable", since=1, probe_at=office.now + 120_000)
    )
    assert "main: the provider could not be reached" in await office.live_through(2, "no_worker")
    assert sandbox.requests == []
    assert not await office.live_through(2, "no_worker")
    assert len(sandbox.alerts) == 1


async def test_refusals_use_none_of_the_limit_and_a_lost_reply_sends_nothing_twice(tmp_path, sandbox):
    office = Office(tmp_path, sandbox, add="[alerts]\ndaily_limit = 1")
    sandbox.script(Fault(status=429, times=3), Fault("drop"))
    assert not await office.live_through(10, "bounces")
    assert (len(sandbox.requests), len(sandbox.alerts)) == (5, 1)


async def test_alert_mail_counts_against_ordinary_mail_and_leaves_the_reserve_alone(tmp_path, sandbox):
    office = Office(
        tmp_path, sandbox, ("[providers.main]", "[providers.main]\ndaily_quota = 100\ndaily_reserve = 10")
    )
    office.control_state.apply(ShardStatus(shard=0, worker="w", usage=(Usage("main", DAY, 89),)))
    await office.live_through(2, "bounces")
    assert office.control_state.emails_today("main", DAY) == 90
    office.control_state.__init__()  # after a restart with Kafka down, it knows only what it kept
    office.restart()
    assert "kept for emergencies" in await office.live_through(
        30, "bounces", "kafka_down", kafka_fault="down"
    )
    assert len(sandbox.alerts) == 1


@pytest.mark.parametrize("first_reply", ["250 2.0.0 Queued", "451 4.3.0 Try later", DROP])
async def test_an_smtp_server_carries_an_alert_once_even_if_it_defers_it_or_its_reply_is_lost(
    tmp_path, sandbox, first_reply
):
    sandbox.configure(api_key="another")
    with SmtpServer() as server:
        server.script(".", first_reply)
        add = f'[providers.office]\nkind = "smtp"\nurl = "{server.url}"\nsender = "forms@example.com"'
        await Office(tmp_path, sandbox, add=add).live_through(5, "provider_hold main")
    (alert,) = server.alerts
    assert (alert.recipients, server.emails) == (["review@example.com"], [])
    assert alert.message["subject"].startswith("[Waybill alert] provider_hold")
    assert "Bad." in alert.message.get_content()
