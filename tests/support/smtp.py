"""An SMTP server on a free loopback port, with a ledger and scripted faults."""

import asyncio
import random
import re
import ssl
import threading
from collections import Counter, defaultdict, deque
from email import message_from_bytes, policy
from typing import NamedTuple

import trustme
from aiosmtpd.smtp import SMTP, AuthResult

DROP = "drop"
HANG = "hang"


class Received(NamedTuple):
    sender: str
    recipients: list[str]
    raw: bytes
    encrypted: bool

    @property
    def message(self):
        return message_from_bytes(self.raw, policy=policy.default)


class Certificates:
    """A new authority in `ca_file`, and a server's certificate from it."""

    def __init__(self, directory, name="127.0.0.1"):
        authority = trustme.CA()
        issued = authority.issue_cert(name)
        self.ca_file, self.cert_file, self.key_file = (
            directory / f for f in ("ca.pem", "cert.pem", "key.pem")
        )
        authority.cert_pem.write_to_path(self.ca_file)
        issued.cert_chain_pems[0].write_to_path(self.cert_file)
        issued.private_key_pem.write_to_path(self.key_file)
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        issued.configure_cert(self.context)


class SmtpServer:
    """`with SmtpServer() as server:` runs in a thread. `stop` and `start` keep the port and the ledger.

    `drop_replies` is the share of emails that are accepted with no reply, and `drop_early` the share of
    connections cut before DATA. `refused` maps a recipient to its reply.
    """

    def __init__(
        self,
        *,
        tls=None,
        implicit_tls=False,
        login=None,
        login_refusal=None,
        drop_replies=0,
        drop_early=0,
        seed=0,
        **options,
    ):
        self.drop_replies, self.drop_early = drop_replies, drop_early
        self.refused = {}
        self._login_refusal = login_refusal
        self.emails = []
        self.alerts = []  # mail that is no delivery
        self.unanswered = set()  # the delivery ids whose reply was withheld
        self.logins = []
        self.connections = 0
        self.most_open = 0
        self.ehlo_names = []
        self.pause_s = 0  # before the reply to the final dot
        self.port = 0
        self._tls, self._implicit_tls, self._login, self._options = tls, implicit_tls, login, options
        self._chance = random.Random(seed)
        self._script = defaultdict(deque)
        self._accepted_ids = []
        self._sessions = []
        self._loop = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def url(self):
        return f"{'smtps' if self._implicit_tls else 'smtp'}://127.0.0.1:{self.port}"

    @property
    def deliveries(self):
        """How often each delivery id was accepted."""
        return Counter(list(self._accepted_ids))

    @property
    def open(self):
        return sum(session.transport is not None for session in list(self._sessions))

    def script(self, command, *replies):
        """The next replies to "MAIL", "RCPT" or the final ".". `DROP` or `HANG` there accepts the email."""
        self._script[command].extend(replies)

    def start(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="smtp", daemon=True)
        self._thread.start()
        tls = self._tls if self._implicit_tls else None
        self._server = self._await(self._loop.create_server(self._session, "127.0.0.1", self.port, ssl=tls))
        self.port = self._server.sockets[0].getsockname()[1]

    def stop(self):
        if self._loop is None:
            return
        self._loop.call_soon_threadsafe(self._server.close)
        self.cut_connections()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._loop = None

    def cut_connections(self):
        async def cut():
            for session in self._sessions:
                if session.transport:
                    session.transport.abort()
            self._sessions.clear()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        self._await(cut())

    async def handle_MAIL(self, session, state, envelope, address, options):
        if self._login and not state.authenticated:
            return "530 5.7.0 Authentication required"
        if fault := self._next("MAIL"):
            return await self._misbehave(session, fault)
        envelope.mail_from = address
        self.ehlo_names.append(state.host_name)
        self.most_open = max(self.most_open, self.open)
        return "250 OK"

    async def handle_RCPT(self, session, _, envelope, address, options):
        if fault := self.refused.get(address) or self._next("RCPT", self.drop_early):
            return await self._misbehave(session, fault)
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, session, _, envelope):
        await asyncio.sleep(self.pause_s)
        fault = self._next(".", self.drop_replies)
        if fault in (None, DROP, HANG) or not fault.startswith(("4", "5")):
            encrypted = session.transport.get_extra_info("ssl_object") is not None
            found = re.search(rb"(?m)^X-Waybill-Delivery-Id: (\S+)", envelope.content)
            received = Received(envelope.mail_from, envelope.rcpt_tos, envelope.content, encrypted)
            (self.emails if found else self.alerts).append(received)
            if found:
                self._accepted_ids.append(found[1].decode())
                if fault:
                    self.unanswered.add(found[1].decode())
        return await self._misbehave(session, fault) if fault else "250 2.0.0 Queued"

    def _next(self, command, drop_share=0):
        if self._script[command]:
            return self._script[command].popleft()
        return DROP if self._chance.random() < drop_share else None

    async def _misbehave(self, session, fault):
        if fault == DROP:
            session.transport.abort()
        if fault in (DROP, HANG):
            await asyncio.Future()  # cancelled when the connection ends
        return fault

    def _session(self):
        self.connections += 1
        session = SMTP(
            self,
            hostname="mail.test",
            tls_context=None if self._implicit_tls else self._tls,
            authenticator=self._authenticate,
            auth_require_tls=self._tls is not None and not self._implicit_tls,
            loop=self._loop,
            **self._options,
        )
        self._sessions.append(session)
        return session

    def _authenticate(self, server, session, envelope, mechanism, given):
        self.logins.append((given.login.decode(), given.password.decode()))
        return AuthResult(success=self.logins[-1] == self._login, handled=False, message=self._login_refusal)

    def _await(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(timeout=60)
