"""SMTP: faults against a scripted server, and what arrives against Mailpit."""

import asyncio
import re
import tempfile
from contextlib import aclosing
from email import message_from_bytes, policy
from email.header import decode_header, make_header
from email.headerregistry import Address
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.providers import SENDER, email, opened, send, settings_for, upload
from tests.support.smtp import DROP, HANG, Certificates, SmtpServer
from tests.support.smtp_mailpit import mailpit
from tests.support.waiting import eventually
from waybill.adapters.providers import check_key, open_provider
from waybill.adapters.providers.mime import compose
from waybill.domain.events import Reason
from waybill.domain.replies import Processed

LOGIN = {"username": "forms", "password": "sésame"}
BOTH = email(to=("a@example.com", "b@example.com"))


@pytest.fixture
def server():
    with SmtpServer() as server:
        yield server


@pytest.fixture
async def provider(server):
    async with opened("smtp", server.url) as provider:
        yield provider


@pytest.mark.parametrize(
    ("command", "reply", "reason", "in_doubt"),
    [
        ("MAIL", "421 4.3.2 Shutting down", "unreachable", False),
        ("MAIL", "451 4.3.0 Try later", "provider_error", False),
        ("MAIL", "530 5.7.0 Must issue a STARTTLS command first", "account_fault", False),
        ("MAIL", "552 5.3.4 Message too big", "rejected", False),
        ("MAIL", DROP, "unreachable", False),
        ("RCPT", "450 4.2.0 Greylisted", "provider_error", False),
        ("RCPT", "550 5.1.1 <staff@example.com>: User unknown in relay recipient table", "rejected", False),
        ("RCPT", "554 5.7.1 <staff@example.com>: Relay access denied", "account_fault", False),
        ("RCPT", "454 4.7.1 <staff@example.com>: Relay access denied", "account_fault", False),
        ("RCPT", "553 5.7.1 <forms@example.com>: Sender address rejected: not owned", "account_fault", False),
        ("RCPT", "550 relay not permitted", "account_fault", False),
        ("RCPT", "what?", "unreachable", False),
        ("RCPT", DROP, "unreachable", False),
        (".", "421 4.4.2 Closing", "unreachable", False),
        (".", "451 4.3.0 Queue file write error", "provider_error", False),
        (".", "454 Throttling failure: Maximum sending rate exceeded.", "rate_limited", False),
        (".", "550 5.4.5 Daily user sending limit exceeded.", "daily_quota", False),
        (".", "550 The example.com domain is not verified.", "account_fault", False),
        (".", "554 5.7.1 Looks like spam", "rejected", False),
        (".", "what?", "no_reply", True),
        (".", DROP, "no_reply", True),
    ],
)
async def test_each_reply_has_its_row_and_spares_the_next_email(
    server, provider, command, reply, reason, in_doubt
):
    server.script(command, reply)
    outcome = await send(provider)
    assert (outcome.reason, outcome.in_doubt, outcome.remembered) == (reason, in_doubt, False)
    assert server.deliveries["d1"] == in_doubt
    assert isinstance(await send(provider, email("d2")), Processed)
    assert server.emails[-1].recipients == ["staff@example.com"]


async def test_a_mailbox_that_is_refused_for_good_is_left_out_and_listed(server, provider):
    server.refused["a@example.com"] = "550 5.1.1 No such user"
    (verdict,) = (await send(provider, BOTH)).verdicts
    assert verdict.accepted and verdict.refused_recipients == ("a@example.com",)
    assert server.emails[0].recipients == ["b@example.com"]


async def test_one_deferred_mailbox_defers_the_whole_email(server, provider):
    server.refused["b@example.com"] = "452 4.2.2 Over its daily quota"
    outcome = await send(provider, BOTH)
    assert (outcome.reason, outcome.error_name, outcome.in_doubt) == (Reason.PROVIDER_ERROR, "4.2.2", False)
    await send(provider, email("d2"))
    assert [received.recipients for received in server.emails] == [["staff@example.com"]]
    assert server.connections == 1


@pytest.mark.parametrize("fault", [DROP, "421 4.7.0 Too many messages on one connection"])
async def test_a_spent_connection_is_replaced_before_anything_is_sent(server, provider, fault):
    await send(provider, email("d0"))
    server.script("MAIL", fault)
    assert isinstance(await send(provider), Processed)
    assert (server.deliveries, server.connections) == ({"d0": 1, "d1": 1}, 2)


async def test_a_timeout_before_the_final_dot_is_not_doubt(server):
    server.script("RCPT", HANG)
    async with opened("smtp", server.url, timeout="300ms") as provider:
        outcome = await send(provider)
    assert (outcome.reason, outcome.error_name, outcome.in_doubt) == (Reason.UNREACHABLE, "timeout", False)


async def test_a_drop_in_the_middle_of_a_large_email_is_not_doubt():
    async def cut_short(reader, writer):
        for reply in (b"220", b"250", b"250", b"250", b"354"):
            writer.write(reply + b" Go on\r\n")
            await reader.readline()
        writer.transport.abort()

    async with (
        await asyncio.start_server(cut_short, "127.0.0.1", 0) as server,
        opened("smtp", f"smtp://127.0.0.1:{server.sockets[0].getsockname()[1]}") as provider,
    ):
        outcome = await send(provider, files=[upload("a.pdf", bytes(12_000_000))])
    assert (outcome.reason, outcome.in_doubt, outcome.may_be_the_files) == (Reason.UNREACHABLE, False, True)


@pytest.mark.parametrize(("setting", "known"), [("10MB", 2000), ("1kB", 1000)])
async def test_an_email_past_the_servers_size_is_rejected_and_the_size_is_learnt(setting, known):
    with SmtpServer(data_size_limit=2000) as server:
        async with opened("smtp", server.url, max_email_size=setting) as provider:
            outcome = await send(provider, files=[upload("a.pdf", bytes(2000))])
    assert (outcome.reason, outcome.status, provider.traits.max_email_bytes) == (Reason.REJECTED, 552, known)


async def test_no_more_than_the_account_s_connections_are_open_and_idle_ones_are_given_back(server):
    server.pause_s = 0.05
    async with opened("smtp", server.url, connections=3) as provider:
        outcomes = await asyncio.gather(*(send(provider, email(f"d{n}")) for n in range(12)))
        assert all(isinstance(outcome, Processed) for outcome in outcomes)
        assert server.most_open == server.connections == 3
        provider.close_idle()
        await eventually(lambda: server.open == 0)


async def test_a_server_that_is_slow_to_answer_the_final_dot_is_waited_for(server):
    server.pause_s = 1.5
    usual = settings_for("smtp", server.url)
    async with aclosing(open_provider(usual.model_copy(update={"timeout": 1000}))) as provider:
        assert isinstance(await send(provider), Processed)
    assert usual.data_timeout == 600_000
    async with opened("smtp", server.url, timeout="500ms") as provider:
        assert (await send(provider)).in_doubt


@pytest.mark.parametrize(
    ("machine", "setting", "said"),
    [
        ("localhost", "", "example.com"),
        ("3f2a9c1d7b4e", "", "example.com"),
        ("localhost.localdomain", "", "example.com"),
        ("1.0.0.127.in-addr.arpa", "", "example.com"),
        ("web_1.example.net", "", "example.com"),
        ("web1.example.net", "", "web1.example.net"),
        ("web1.example.net", "forms.example.org", "forms.example.org"),
    ],
)
async def test_the_ehlo_name_is_fully_qualified(server, monkeypatch, machine, setting, said):
    monkeypatch.setattr("socket.getfqdn", lambda: machine)
    async with opened("smtp", server.url, ehlo_name=setting) as provider:
        await send(provider)
    assert server.ehlo_names == [said]


@pytest.mark.parametrize(
    ("command", "reply", "recipient", "said"),
    [
        (
            "RCPT",
            "504 5.5.2 <a.b>: Helo command rejected: need fully-qualified hostname",
            "",
            "Set ehlo_name",
        ),
        ("RCPT", "553 5.7.1 Sender address rejected: not owned by user", "", "Check url, sender"),
        ("RCPT", "550 5.1.1 User unknown", "staff@example.com", "refuses mail for staff@example.com"),
        ("RCPT", "554 5.7.1 Relay access denied", "staff@example.com", "refuses mail for staff@example.com"),
        ("RCPT", "550 5.1.1 User unknown", "", None),
        ("RCPT", "554 5.7.1 Relay access denied", "", None),
        ("RCPT", "450 4.2.0 Greylisted", "staff@example.com", None),
        ("MAIL", "550 5.4.5 Daily user sending limit exceeded", "", "quota is spent"),
    ],
)
async def test_a_check_goes_as_far_as_a_recipient_and_sends_nothing(server, command, reply, recipient, said):
    server.script(command, reply)
    fault = await check_key(settings_for("smtp", server.url), recipient)
    assert said in fault if said else fault is None
    assert not server.emails + server.alerts


async def test_a_check_does_not_blame_the_password_when_microsoft_takes_none():
    reply = "535 5.7.139 Authentication unsuccessful, basic authentication is disabled."
    with SmtpServer(login_refusal=reply) as server:
        fault = await check_key(settings_for("smtp", server.url, **LOGIN))
    assert "535 5.7.139" in fault and "SMTP AUTH" in fault and "Check" not in fault


async def test_mail_that_is_no_delivery_names_none(server, provider):
    await send(provider, email("", html=""))
    assert "x-waybill-delivery-id" not in server.alerts[0].message


async def test_amid_random_drops_only_unanswered_emails_are_in_doubt():
    with SmtpServer(drop_replies=0.2, drop_early=0.2) as server:
        async with opened("smtp", server.url) as provider:
            outcomes = {f"d{n}": await send(provider, email(f"d{n}")) for n in range(60)}
    sent = {each for each, outcome in outcomes.items() if isinstance(outcome, Processed)}
    doubted = {each for each, outcome in outcomes.items() if each not in sent and outcome.in_doubt}
    assert doubted == server.unanswered != set()
    assert server.deliveries == dict.fromkeys(sent | doubted, 1)


async def test_the_message_id_follows_from_the_key(server, provider):
    ids = [(await send(provider, key=key)).verdicts[0].message_id for key in ("k1", "k1", "k2")]
    assert ids[0] == ids[1] != ids[2]
    message = server.emails[2].message
    assert (message["message-id"], message["resend-idempotency-key"]) == (f"<{ids[2]}>", "k2")


@pytest.mark.parametrize("implicit_tls", [False, True])
async def test_the_password_goes_only_to_a_server_with_a_valid_certificate(tmp_path, implicit_tls):
    tls = Certificates(tmp_path)
    with SmtpServer(tls=tls.context, implicit_tls=implicit_tls, login=tuple(LOGIN.values())) as server:
        async with opened("smtp", server.url, **LOGIN) as provider:
            outcome = await send(provider)
        assert (outcome.reason, outcome.error_name) == (Reason.UNREACHABLE, "invalid_certificate")
        assert not server.logins
        async with opened("smtp", server.url, ca_file=tls.ca_file, **LOGIN) as provider:
            await send(provider)
        assert server.emails[0].encrypted


async def test_a_server_that_withholds_starttls_gets_no_password(server, tmp_path):
    async with opened("smtp", server.url, ca_file=Certificates(tmp_path).ca_file, **LOGIN) as provider:
        outcome = await send(provider)
    assert (outcome.reason, outcome.error_name) == (Reason.UNREACHABLE, "starttls_not_offered")
    assert not server.logins


async def test_an_address_that_is_not_ascii_rejects_only_its_email(provider):
    outcome = await send(provider, email(to=("zoë@example.com",)))
    assert (outcome.reason, outcome.error_name) == (Reason.REJECTED, "unusable_address")


TRICKS = [
    "\r\n",
    "\n.\n",
    "\r",
    "Bcc: x@example.org",
    "=?utf-8?q?x?=",
    "\n--=_alternative\n",
    "\n--=_mixed--\n",
    " \n",
    "\0",
    '"',
    "\\",
    "(",
    "<",
    "é" * 300,
]
TEXT = st.lists(st.sampled_from([*TRICKS, "x" * 1100]) | st.text(max_size=9), max_size=5).map("".join)


def decoded(header):
    return "".join(str(make_header(decode_header(header))).split())


@settings(derandomize=True, max_examples=120, deadline=None)
@given(TEXT)
@example("a@example.org, (b")
@example("x" * 75 + " \n")
def test_whatever_a_visitor_types_stays_text(typed):
    name = "".join(filter(str.isprintable, typed))
    reply_to = str(Address(name, "visitor", "example.org"))
    files = [upload(typed, b"\r\n.\r\n", typed)]
    raw = compose(SENDER, email(subject=typed, text=f"{typed}.", reply_to=reply_to), {}, files)

    assert raw.isascii() and not re.search(rb"[^\r\n]{999}|\r(?!\n)|(?<!\r)\n|\0", raw)
    message = message_from_bytes(raw, policy=policy.compat32)
    assert message.keys() == ["Content-Type", "MIME-Version", "From", "To", "Reply-To", "Subject"]
    assert message["reply-to"].endswith("<visitor@example.org>" if name.strip() else "visitor@example.org")
    assert decoded(message["subject"]) == "".join(typed.split())
    _, _, text, _, attachment = message.walk()
    assert text.get_payload(decode=True).decode() == re.sub(r"\r\n|\r|\n", "\r\n", f"{typed}.")
    assert max(map(len, text.get_payload().splitlines())) <= 76
    assert attachment.get_payload(decode=True) == b"\r\n.\r\n"
    assert attachment.get_filename() == (typed or "attachment").strip() or typed[0] in '"<'


@pytest.mark.parametrize(("scheme", "option"), [("smtp", "starttls"), ("smtps", "tls")])
async def test_a_real_server_reads_back_what_was_written(scheme, option):
    name = "Отчёт о протечке в ванной комнате, 2-й этаж 💧.pdf"
    files = [upload(name, bytes(range(256)) * 4000), upload("notes.txt", b"a\nb\r\n.\r\n", "text/plain")]
    written = email(
        to=("a@example.com", "gone@example.net", "b@example.com"),
        subject="水漏れ — تسرب المياه — Протечка =?utf-8?q?x?= " * 3 + "!",
        text="Ça fuit.\r\n.\r\n..\r\nFrom the ceiling " + "é" * 2000,
        html="<p>Ça fuit 💧</p>",
        reply_to='"大野, 洋子 \\"Yōko\\"" <yoko@example.org>',
    )
    # Not pytest's directory, whose path can be too long for a socket.
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        tls = Certificates(directory)
        (directory / "logins").write_text("forms:sésame\n", encoding="utf-8")
        options = [
            f"--smtp-require-{option}",
            f"--smtp-tls-cert={tls.cert_file}",
            f"--smtp-tls-key={tls.key_file}",
            f"--smtp-auth-file={directory}/logins",
            r"--smtp-allowed-recipients=@example\.com$",
        ]
        with mailpit(directory, *options) as (port, api):
            url, sender = f"{scheme}://127.0.0.1:{port}", "Müller, Söhne <forms@example.com>"
            async with opened("smtp", url, sender=sender, ca_file=tls.ca_file, **LOGIN) as provider:
                (verdict,) = (await send(provider, written, files=files)).verdicts
            async with opened("smtp", url, ca_file=tls.ca_file, username="forms", password="no") as provider:
                assert (await send(provider)).reason is Reason.ACCOUNT_FAULT
            read = api.get("/message/latest").json()
            parts = [
                (p["FileName"], f"/message/{read['ID']}/part/{p['PartID']}") for p in read["Attachments"]
            ]
            attachments = [(filename, api.get(path).content) for filename, path in parts]

    assert (verdict.message_id, verdict.refused_recipients) == (read["MessageID"], ("gone@example.net",))
    assert read["From"] == {"Name": "Müller, Söhne", "Address": "forms@example.com"}
    assert read["ReplyTo"] == [{"Name": '大野, 洋子 "Yōko"', "Address": "yoko@example.org"}]
    assert (read["Subject"], read["Text"], read["HTML"]) == (written.subject, written.text, written.html)
    assert attachments == [(file.filename, content) for file, content in files]
