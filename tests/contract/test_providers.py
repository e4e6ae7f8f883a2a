"""What every kind of provider must do, over real sockets."""

import asyncio
import base64
import json
import logging
import re
from email.utils import parseaddr

import pytest

from tests.support import mail_services
from tests.support.providers import email, notice, opened, send, settings_for, upload, usual_settings
from tests.support.sandbox import SandboxServer
from tests.support.smtp import DROP, HANG, SmtpServer
from tests.support.waiting import eventually
from waybill.adapters.providers import check_key
from waybill.config.load import load_settings, settings_revision
from waybill.config.providers import KINDS
from waybill.domain.content import Field, Message
from waybill.domain.events import Reason
from waybill.domain.replies import Processed
from waybill.sandbox import Fault
from waybill.starter import write_starter

QUOTED = mail_services.QUOTED
SECRETS = {"api_key", "password", "webhook_secret"}


def addresses_in(value):
    return set(re.findall(r"\w+@example\.org", json.dumps(value)))


class Api:
    email = staticmethod(email)
    other_sender = {"sender": "new@example.net"}

    def __init__(self, kind):
        self.kind = kind
        self.server = SandboxServer(profile=kind, api_key="secret-1")
        self.good, self.bad = {"api_key": "secret-1"}, {"api_key": "secret-2"}

    @property
    def url(self):
        return self.server.url

    def fail(self, **fault):
        self.server.script(Fault(**fault))

    def lose_reply(self):
        self.fail(kind="drop", accept=True)

    def hang(self):
        self.fail(kind="hang", accept=True)

    def reject(self):
        self.server.script(Fault(status=422, message=QUOTED))

    def refuse_sender(self):
        self.server.configure(verified_domains=["other.example"])

    def wire(self):
        return [request.body_hash for request in self.server.requests]

    def addressed(self):
        """Who gets the last email, and what they can see of it."""
        sent = json.loads(self.server.emails[-1].raw)
        return addresses_in([sent["to"], sent["cc"], sent.pop("bcc")]), json.dumps(sent)

    def arrived(self):
        sent = json.loads(self.server.emails[-1].raw)
        files = [(each["filename"], base64.b64decode(each["content"])) for each in sent["attachments"]]
        return sent["to"], parseaddr(sent["reply_to"]), sent["subject"], sent["text"], sent["html"], files


class MailService(Api):
    def __init__(self, kind):
        self.kind = kind
        self.server = mail_services.mail_service(kind)

    @property
    def good(self):
        return mail_services.settings_of(self.kind, self.server)

    @property
    def bad(self):
        return self.good | {"api_key": "secret-2"}

    def fail(self, **fault):
        path = "/v1.0/users/forms%40example.com/sendMail" if self.kind == "microsoft" else None
        super().fail(path=path, **fault)

    def answer(self, status, body, headers):
        self.fail(status=status, body=json.dumps(body), headers=headers)

    def reject(self):
        self.answer(*mail_services.REJECTED[self.kind])

    def refuse_sender(self):
        self.answer(*mail_services.UNKNOWN_SENDER[self.kind])

    def wire(self):
        return [request.body for request in self.server.received]

    def addressed(self):
        request = self.server.received[-1]
        if self.kind == "postmark":
            sent = json.loads(request.body)
            return addresses_in([sent["To"], sent["Cc"], sent.pop("Bcc")]), json.dumps(sent)
        if self.kind == "sendgrid":
            sent = json.loads(request.body)
            (lists,) = sent["personalizations"]
            return addresses_in([lists["to"], lists["cc"], lists.pop("bcc")]), json.dumps(sent)
        message = mail_services.parsed(mail_services.mime_in(self.kind, request))
        if self.kind == "microsoft":  # Exchange takes it out
            del message["bcc"]
        return set(self.server.emails[-1].email.to), message.as_string()


class Webhook(Api):
    email = staticmethod(notice)
    other_sender = {"template": "slack"}

    def __init__(self, kind):
        self.kind = kind
        self.server = SandboxServer(api_key="secret-1", hook_secret="whsec_c2VjcmV0")
        self.good = {"api_key": "secret-1", "webhook_secret": "whsec_c2VjcmV0"}
        self.bad = self.good | {"webhook_secret": "whsec_b3RoZXIh"}

    @property
    def url(self):
        return f"{self.server.url}/hooks/pager"

    def refuse_sender(self):
        self.fail(status=404, body="channel_not_found")


class Twilio(Api):
    email = staticmethod(notice)
    other_sender = {"sender": "+15005550001"}

    def __init__(self, kind):
        self.kind = kind
        self.server = SandboxServer(api_key="secret-1")
        self.good = {"api_key": "secret-1", "feedback_url": "https://forms.example.com/webhooks/sms"}
        self.bad = {"api_key": "secret-2"}

    def reject(self):
        self.fail(status=400, body=json.dumps({"code": 21211, "message": QUOTED, "status": 400}))

    def refuse_sender(self):
        self.server.configure(refused_addresses=["+15005550006"])


class Smtp:
    email, other_sender, url = staticmethod(email), Api.other_sender, Api.url

    def __init__(self, kind):
        self.kind = kind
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

    def addressed(self):
        return set(self.server.emails[-1].recipients), self.server.emails[-1].raw.decode()

    def arrived(self):
        received = self.server.emails[-1]
        message = received.message
        (reply_to,) = message["reply-to"].addresses
        text, html = (message.get_body([kind]).get_content() for kind in ("plain", "html"))
        files = [(part.get_filename(), part.get_content()) for part in message.iter_attachments()]
        sender = (reply_to.display_name, reply_to.addr_spec)
        return received.recipients, sender, message["subject"], text, html, files


SERVICES = {"iresendly": Api, "resend": Api, "smtp": Smtp, "webhook": Webhook, "twilio": Twilio}
SERVICES |= dict.fromkeys(mail_services.KINDS, MailService)
email_kinds = pytest.mark.parametrize(
    "far", [k for k in KINDS if k not in ("webhook", "twilio")], indirect=True
)


@pytest.fixture(params=KINDS)
def far(request):
    far = SERVICES[request.param](request.param)
    with far.server:
        yield far


@pytest.fixture
async def provider(far):
    async with opened(far.kind, far.url, **far.good) as provider:
        yield provider


@email_kinds
async def test_an_email_arrives_once_and_as_written(far, provider):
    files = [
        upload("счёт №1.pdf", bytes(range(256)) * 999),
        upload("empty.pdf", b"\n" * (far.kind == "sendgrid")),
    ]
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


@email_kinds
async def test_a_programs_email_goes_as_given_and_shows_no_one_its_blind_copies(far, provider):
    logo = upload("logo.png", b"\x89PNG", "image/png")
    message = Message(
        sender='"Zoë" <app@example.com>',
        to=('"Ann" <ann@example.org>',),
        cc=("bo@example.org",),
        bcc=("hidden@example.org",),
        reply_to=("one@example.org", "two@example.org"),
        headers=(Field("X-Order", "order-17"),),
        tags=(Field("delivery_id", "forged"),),
        content_ids=("the-logo",),
    )
    outcome = await send(provider, email(to=message.to, files=(logo[0],), message=message), files=[logo])

    assert outcome.verdicts[0].accepted and far.server.deliveries == {"d1": 1}
    envelope, shown = far.addressed()
    assert envelope == {"ann@example.org", "bo@example.org", "hidden@example.org"}
    for given in (
        "app@example.com",
        "bo@example.org",
        "one@example.org",
        "two@example.org",
        "order-17",
        "the-logo",
    ):
        assert given in shown
    assert "hidden@" not in shown and "forms@example.com" not in shown


async def test_the_same_arguments_put_the_same_bytes_on_the_wire_from_any_process(far, provider):
    files = [upload("a.pdf", b"%PDF")] * provider.traits.is_email
    body = provider.freeze([email(files=(files[0][0],)) if files else far.email()])
    first = await provider.send("k1", body, 1, files)
    async with opened(far.kind, far.url, **far.other_sender, **far.good) as later:
        second = await later.send("k1", body, 1, files)

    one, two = far.wire()
    assert one == two
    assert first.outcome.verdicts[0].accepted and second.outcome.verdicts[0].accepted
    if provider.traits.key_memory_ms:
        assert (first.outcome.verdicts, far.server.deliveries) == (second.outcome.verdicts, {"d1": 1})


async def test_as_many_requests_as_the_traits_allow_go_at_once(far, provider):
    ids = [f"d{n}" for n in range(provider.traits.max_in_flight)]
    outcomes = await asyncio.gather(*(send(provider, far.email(each), key=each) for each in ids))
    assert all(isinstance(outcome, Processed) for outcome in outcomes)
    assert far.server.deliveries == dict.fromkeys(ids, 1)


async def test_a_lost_reply_is_in_doubt_and_is_not_retried_even_on_a_pooled_connection(far, provider):
    await send(provider, far.email("d0"), key="k0")
    far.lose_reply()
    outcome = await send(provider)
    assert (outcome.reason, outcome.in_doubt, outcome.remembered) == (Reason.NO_REPLY, True, False)
    assert len(far.wire()) == 2
    assert isinstance(await send(provider, far.email("d2"), key="k2"), Processed)


async def test_silence_ends_at_the_timeout_in_doubt(far):
    far.hang()
    timeout = "5s" if far.kind == "microsoft" else "1s"  # whose login must come back within it
    async with opened(far.kind, far.url, timeout=timeout, **far.good) as provider:
        outcome = await send(provider)
    assert (outcome.reason, outcome.error_name, outcome.in_doubt) == (Reason.NO_REPLY, "timeout", True)


async def test_a_cancelled_send_does_not_spoil_the_next(far, provider):
    far.hang()
    task = asyncio.create_task(send(provider))
    await eventually(lambda: far.server.deliveries)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert isinstance(await send(provider, far.email("d2"), key="k2"), Processed)


async def test_a_server_that_is_down_is_unreachable_and_not_in_doubt(far, provider):
    far.server.stop()
    outcome = await send(provider)
    assert (outcome.reason, outcome.in_doubt) == (Reason.UNREACHABLE, False)
    assert "connection_refused" in await check_key(settings_for(far.kind, far.url, **far.good))


async def test_a_connection_that_died_while_idle_is_replaced(far, provider):
    await send(provider, far.email("d0"), key="k0")
    await asyncio.to_thread(far.server.stop)
    await asyncio.to_thread(far.server.start)
    assert isinstance(await send(provider), Processed)


async def test_a_bad_key_is_the_accounts_fault(far):
    async with opened(far.kind, far.url, **far.bad) as provider:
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
    assert "visitor" not in repr(outcome)
    assert [record for record in caplog.records if record.threadName == "MainThread"] == []
    assert "secret" not in repr(provider.traits)


def test_each_kind_is_read_from_the_environment_with_its_own_settings(far, tmp_path, monkeypatch):
    write_starter(tmp_path)
    given = {"kind": far.kind, "url": far.url, **usual_settings(far.kind), **far.good}
    for name, value in given.items():
        monkeypatch.setenv(f"WAYBILL_PROVIDERS__OTHER__{name.upper()}", value)
    settings = load_settings(tmp_path / "waybill.toml")
    assert settings.providers["other"] == settings_for(far.kind, far.url, **far.good)
    published = settings_revision(settings).document
    assert json.loads(published)["providers"]["other"].keys() >= given.keys() - SECRETS
    assert "secret-1" not in published


async def test_checking_the_key_sends_nothing(far):
    assert await check_key(settings_for(far.kind, far.url, **far.good)) is None
    if far.kind != "webhook":  # whose secret only a delivery can try
        problem = await check_key(settings_for(far.kind, far.url, **far.bad))
        assert "refused the account" in problem and "secret-2" not in problem
    assert not far.server.deliveries
