"""What every kind of provider must do, over real sockets."""

import asyncio
import base64
import json
import logging
from email.utils import parseaddr

import pytest

from tests.support.providers import email, opened, send, settings_for, upload
from tests.support.sandbox import SandboxServer
from tests.support.smtp import DROP, HANG, SmtpServer
from tests.support.waiting import eventually
from waybill.adapters.providers import check_key
from waybill.domain.events import Reason
from waybill.domain.replies import Processed
from waybill.sandbox import Fault

QUOTED = "no mail for visitor@example.org"


class Api:
    def __init__(self, kind):
        self.kind = kind
        self.server = SandboxServer(profile=kind, api_key="secret-1")
        self.good, self.bad = {"api_key": "secret-1"}, {"api_key": "secret-2"}

    def lose_reply(self):
        self.server.script(Fault(kind="drop", accept=True))

    def hang(self):
        self.server.script(Fault(kind="hang", accept=True))

    def reject(self):
        self.server.script(Fault(status=422, message=QUOTED))

    def refuse_sender(self):
        self.server.configure(verified_domains=["other.example"])

    def wire(self):
        return [request.body_hash for request in self.server.requests]

    def arrived(self):
        sent = json.loads(self.server.emails[-1].raw)
        files = [(each["filename"], base64.b64decode(each["content"])) for each in sent["attachments"]]
        return sent["to"], parseaddr(sent["reply_to"]), sent["subject"], sent["text"], sent["html"], files


class Smtp:
    kind = "smtp"

    def __init__(self):
        self.server = SmtpServer(login=("forms", "secret-1"))
        self.good = {"username": "forms", "password": "secret-1"}
        self.bad = {"username": "forms", "password": "secret-2"}

    def lose_reply(self):
        self.server.script(".", DROP)

    def hang(self):
        self.server.script(".", HANG)

    def reject(self):
        self.server.script(".", f"554 5.7.1 {QUOTED}")

    def refuse_sender(self):
        self.server.script("MAIL", "550 5.7.1 Not yours")

    def wire(self):
        return [received.raw for received in self.server.emails]

    def arrived(self):
        received = self.server.emails[-1]
        message = received.message
        (reply_to,) = message["reply-to"].addresses
        text, html = (message.get_body([kind]).get_content() for kind in ("plain", "html"))
        files = [(part.get_filename(), part.get_content()) for part in message.iter_attachments()]
        sender = (reply_to.display_name, reply_to.addr_spec)
        return received.recipients, sender, message["subject"], text, html, files


@pytest.fixture(params=["iresendly", "resend", "smtp"])
def far(request):
    far = Smtp() if request.param == "smtp" else Api(request.param)
    with far.server:
        yield far


@pytest.fixture
async def provider(far):
    async with opened(far.kind, far.server.url, **far.good) as provider:
        yield provider


async def test_an_email_arrives_once_and_as_written(far, provider):
    files = [upload("счёт №1.pdf", bytes(range(256)) * 999), upload("empty.pdf", b"")]
    fields = {"subject": "水漏れ: kök", "text": ". Ça fuit 💧", "html": '<p class="a">Ça fuit</p>'}
    to = ("a@example.com", "b@example.com")
    written = email(
        to=to, reply_to='"Ōno, Yōko" <yoko@example.org>', files=(files[0][0], files[1][0]), **fields
    )

    (verdict,) = (await send(provider, written, files=files)).verdicts

    assert verdict.accepted and verdict.message_id
    assert far.server.deliveries == {"d1": 1}
    named = [(file.filename, content) for file, content in files]
    assert far.arrived() == (list(to), ("Ōno, Yōko", "yoko@example.org"), *fields.values(), named)
    assert len(provider.freeze([written])) < 1000


async def test_the_same_arguments_put_the_same_bytes_on_the_wire_from_any_process(far, provider):
    files = [upload("a.pdf", b"%PDF")]
    body = provider.freeze([email(files=(files[0][0],))])
    first = await provider.send("k1", body, 1, files)
    async with opened(far.kind, far.server.url, sender="new@example.net", **far.good) as later:
        second = await later.send("k1", body, 1, files)

    one, two = far.wire()
    assert one == two
    assert first.outcome.verdicts == second.outcome.verdicts


async def test_as_many_requests_as_the_traits_allow_go_at_once(far, provider):
    ids = [f"d{n}" for n in range(provider.traits.max_in_flight)]
    outcomes = await asyncio.gather(*(send(provider, email(each), key=each) for each in ids))
    assert all(isinstance(outcome, Processed) for outcome in outcomes)
    assert far.server.deliveries == dict.fromkeys(ids, 1)


async def test_a_lost_reply_is_in_doubt_and_is_not_retried_even_on_a_pooled_connection(far, provider):
    await send(provider, email("d0"), key="k0")
    far.lose_reply()
    outcome = await send(provider)
    assert (outcome.reason, outcome.in_doubt, outcome.remembered) == (Reason.NO_REPLY, True, False)
    assert len(far.wire()) == 2
    assert isinstance(await send(provider, email("d2"), key="k2"), Processed)


async def test_silence_ends_at_the_timeout_in_doubt(far):
    far.hang()
    async with opened(far.kind, far.server.url, timeout="700ms", **far.good) as provider:
        outcome = await send(provider)
    assert (outcome.reason, outcome.error_name, outcome.in_doubt) == (Reason.NO_REPLY, "timeout", True)


async def test_a_cancelled_send_does_not_spoil_the_next(far, provider):
    far.hang()
    task = asyncio.create_task(send(provider))
    await eventually(lambda: far.server.deliveries)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert isinstance(await send(provider, email("d2"), key="k2"), Processed)


async def test_a_server_that_is_down_is_unreachable_and_not_in_doubt(far, provider):
    far.server.stop()
    outcome = await send(provider)
    assert (outcome.reason, outcome.in_doubt) == (Reason.UNREACHABLE, False)
    assert "connection_refused" in await check_key(settings_for(far.kind, far.server.url, **far.good))


async def test_a_connection_that_died_while_idle_is_replaced(far, provider):
    await send(provider, email("d0"), key="k0")
    await asyncio.to_thread(far.server.stop)
    await asyncio.to_thread(far.server.start)
    assert isinstance(await send(provider), Processed)


async def test_a_bad_key_is_the_accounts_fault(far):
    async with opened(far.kind, far.server.url, **far.bad) as provider:
        outcome = await send(provider)
    assert (outcome.reason, outcome.in_doubt) == (Reason.ACCOUNT_FAULT, False)


async def test_a_refused_sender_is_the_accounts_fault(far, provider):
    far.refuse_sender()
    outcome = await send(provider)
    assert (outcome.reason, outcome.in_doubt) == (Reason.ACCOUNT_FAULT, False)


async def test_a_rejection_carries_none_of_the_providers_words_and_logs_nothing(far, provider, caplog):
    caplog.set_level(logging.DEBUG)
    far.reject()
    outcome = await send(provider)
    assert (outcome.reason, outcome.in_doubt) == (Reason.REJECTED, False)
    assert outcome.error_name and "visitor" not in repr(outcome)
    assert [record for record in caplog.records if record.threadName == "MainThread"] == []
    assert "secret" not in repr(provider.traits)


async def test_checking_the_key_sends_nothing(far):
    assert await check_key(settings_for(far.kind, far.server.url, **far.good)) is None
    problem = await check_key(settings_for(far.kind, far.server.url, **far.bad))
    assert "refused the account" in problem and "secret-2" not in problem
    assert not far.server.deliveries
