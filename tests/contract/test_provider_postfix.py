"""SMTP against a real Postfix."""

import pytest

from tests.support.postfix import postfix
from tests.support.providers import email, opened, send, settings_for, upload
from tests.support.smtp import SmtpServer
from tests.support.waiting import eventually
from waybill.adapters.providers import check_key
from waybill.domain.attaching import plan_files
from waybill.domain.events import Reason
from waybill.domain.replies import Processed


@pytest.fixture
def sink():
    with SmtpServer() as server:
        yield server


async def test_the_most_that_is_planned_for_its_stock_limit_is_taken(sink):
    with postfix(sink.port) as url:
        async with opened("smtp", url) as provider:
            refusal = await send(provider, files=[upload("a.jpg", bytes(8_000_000))])
            limit = provider.traits.max_email_bytes
            assert (refusal.reason, refusal.error_name, limit) == (Reason.REJECTED, "5.3.4", 10_240_000)
            files = [upload(f"{n}.jpg", bytes(size)) for n, size in enumerate([7_200_000, *[20_000] * 19])]
            fit = len(plan_files([file for file, _ in files], limit, 100).attached)
            assert 1 < fit < len(files)
            assert isinstance(await send(provider, files=files[:fit]), Processed)
        await eventually(lambda: sink.deliveries == {"d1": 1})


async def test_a_strict_server_takes_the_default_name_and_a_check_finds_one_that_it_refuses(
    sink, monkeypatch
):
    monkeypatch.setattr("socket.getfqdn", lambda: "localhost")
    rules = "reject_non_fqdn_helo_hostname, check_helo_access inline:{banned.example.com=REJECT}"
    with postfix(sink.port, smtpd_helo_restrictions=rules) as url:
        async with opened("smtp", url) as provider:
            assert await provider.check_key() is None
            assert isinstance(await send(provider), Processed)
        fault = await check_key(settings_for("smtp", url, ehlo_name="banned.example.com"))
    assert "EHLO name banned.example.com" in fault


async def test_its_limit_on_a_client_s_mail_is_a_rate_limit(sink):
    with postfix(sink.port, smtpd_client_message_rate_limit=1, smtpd_client_event_limit_exceptions="") as url:
        async with opened("smtp", url) as provider:
            first, second = [await send(provider, email(f"d{n}")) for n in range(2)]
    assert (type(first), second.reason) == (Processed, Reason.RATE_LIMITED)
