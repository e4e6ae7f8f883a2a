"""SMTP. It has no idempotency keys, so doubt is kept to the wait for the reply to the final dot."""

import asyncio
import re
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.utils import parseaddr
from typing import Any, Self, cast
from urllib.parse import urlsplit

import msgspec
from aiosmtplib import SMTP, SMTPException, SMTPResponseException, SMTPServerDisconnected
from msgspec.structs import replace
from pydantic import SecretStr, field_validator, model_validator

from waybill.adapters.providers.email_parts import Files, envelope_of
from waybill.adapters.providers.link import (
    blaming_the_email,
    broken_link,
    describe,
    traits_without_keys,
    upload_seconds,
)
from waybill.adapters.providers.mime import UNUSABLE_ADDRESS, FrozenEmail, frozen
from waybill.adapters.providers.smtp_replies import Stage, advice, classify, is_unknown_address
from waybill.adapters.tls import tls_context
from waybill.config.providers import ProviderSettings
from waybill.config.values import PositiveDuration
from waybill.domain.content import Email
from waybill.domain.events import Reason
from waybill.domain.replies import Processed, Refusal, Reply, Verdict

_NO_PLACE = Refusal(reason=Reason.UNREACHABLE, error_name="no_free_connection", ours=True)
# Limits that a host enforces and does not announce.
_KNOWN_LIMITS = {"smtp.office365.com": {"connections": 3, "rate": "30/m"}}
_is_ehlo_name = re.compile(
    r"([A-Za-z0-9-]{1,63}\.){1,20}[A-Za-z][A-Za-z0-9-]{0,62}|\[(IPv6:)?[0-9A-Fa-f.:]+\]"
).fullmatch
_MAX_IDLE_S = 5  # an idle connection counts against the account's limit too
_PRIVATE_ENDINGS = (".localdomain", ".localhost", ".local", ".internal", ".lan", ".home", ".arpa")


class Settings(ProviderSettings):
    login = "username and password"

    username: str = ""
    """`smtp`: the login."""
    password: SecretStr = SecretStr("")
    """`smtp`: the password. Best given in the environment."""
    starttls: bool = True
    """`smtp`: encrypts `smtp://`. Only a server on loopback, with no `ca_file`, may go without offering it."""
    data_timeout: PositiveDuration = 600_000
    """`smtp`: how long the server may take once it has the whole email. If you set only `timeout`, that applies."""
    ehlo_name: str = ""
    """`smtp`: what Waybill calls itself. By default this machine's full name, or else the sender's domain."""

    @property
    def is_live(self) -> bool:
        """A server on loopback is usually a relay."""
        return True

    @property
    def account(self) -> object:
        return self.url, self.username

    @classmethod
    def defaults_for(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        host = re.split(r"[:/]+", f"{given.get('url', '')}:".lower())[1]
        return {
            **_KNOWN_LIMITS.get(host, {}),
            **({"data_timeout": given["timeout"]} if "timeout" in given else {}),
        }

    @field_validator("ehlo_name")
    @classmethod
    def _ehlo_name(cls, name: str) -> str:
        if name and not _is_ehlo_name(name):
            raise ValueError(f"{name!r} is not a full host name; write it like forms.example.com")
        return name

    @model_validator(mode="after")
    def _url_suits_the_kind(self) -> Self:
        url = urlsplit(self.url)
        if url.scheme not in ("smtp", "smtps") or not url.hostname or url.path:
            raise ValueError('kind "smtp" needs a url like smtp://HOST:587 or smtps://HOST:465')
        if self.password and not self.username:
            raise ValueError("a password needs a username")
        exposed = url.scheme == "smtp" and not (self.starttls or self.on_loopback or self.allow_plain_http)
        if self.username and exposed:
            raise ValueError("the password would travel unencrypted; use starttls, or set allow_plain_http")
        return self


class Provider:
    def __init__(self, settings: Settings, _transport: None) -> None:
        self.traits = traits_without_keys(settings)
        self._settings = settings
        self._pool = _Pool(settings)

    def freeze(self, emails: Sequence[Email]) -> bytes:
        (email,) = emails
        return msgspec.json.encode(frozen(self._settings.sender, email))

    async def send(self, key: str, body: bytes, count: int, files: Files) -> Reply:
        outgoing = msgspec.json.decode(body, type=FrozenEmail)
        try:
            message = await outgoing.mime(key, files, {"Resend-Idempotency-Key": key})
        except ValueError:
            return Reply(UNUSABLE_ADDRESS)
        exchange = _Exchange(self._pool, self._settings, outgoing.address)
        outcome = await exchange.run(envelope_of(outgoing.email), message)
        self._note_size_limit()
        unknown = tuple(each for each, refusal in exchange.refused.items() if is_unknown_address(refusal))
        if isinstance(outcome, Refusal):
            blamed = blaming_the_email(outcome) if outgoing.email.message else outcome
            return Reply(blamed, unknown_addresses=unknown)
        verdict = Verdict(True, outgoing.message_id(key), refused_recipients=outcome)
        return Reply(Processed(verdicts=(verdict,), status=250), unknown_addresses=unknown)

    async def check_key(self, recipient: str = "") -> str | None:
        """Goes as far as a recipient, since Postfix rules on the EHLO name and the sender only then.
        With none it names the sender, who need not have a mailbox."""
        sender = parseaddr(self._settings.sender)[1]
        exchange = _Exchange(self._pool, self._settings, sender)
        outcome = await exchange.run([recipient or sender], b"")
        self._note_size_limit()
        if not isinstance(outcome, Refusal):
            return None
        if outcome.reason is Reason.REJECTED or (outcome.may_be_the_email and not exchange.advice):
            detail = f"{outcome.status} {outcome.error_name}".strip()
            refused = f"{self._settings.url} refuses mail for {recipient} ({detail})."
            return f"{refused} Check that address, and that this login may send to it." if recipient else None
        return None if outcome.one_mailbox else describe(self._settings, outcome, exchange.advice)

    def close_idle(self) -> None:
        self._pool.close_idle()

    async def aclose(self) -> None:
        await self._pool.aclose()

    def _note_size_limit(self) -> None:
        limit = min(self._settings.max_email_size, self._pool.size_limit or self._settings.max_email_size)
        if limit != self.traits.max_email_bytes:
            self.traits = replace(self.traits, max_email_bytes=limit)


class _Exchange:
    """One email's commands. Its stage says what a reply, or the lack of one, means."""

    def __init__(self, pool: "_Pool", settings: Settings, sender: str) -> None:
        self._pool = pool
        self._timeout_s = settings.timeout / 1000
        self._data_timeout_s = settings.data_timeout / 1000
        self._sender = sender
        self._stage = Stage.OPENING
        self._in_use: SMTP | None = None
        self.advice = ""
        self.refused: dict[str, Refusal] = {}  # by recipient

    async def run(self, recipients: Sequence[str], message: bytes) -> tuple[str, ...] | Refusal:
        """Gives the recipients that were refused. With no message it stops once they are accepted."""
        try:
            async with asyncio.timeout(self._timeout_s):
                await self._pool.places.acquire()
        except TimeoutError:
            return _NO_PLACE
        try:
            return await self._attempt(recipients, message)
        finally:
            self._pool.places.release()

    async def _attempt(self, recipients: Sequence[str], message: bytes) -> tuple[str, ...] | Refusal:
        try:
            async with asyncio.timeout(self._timeout_s) as self._deadline:
                return await self._converse(recipients, message)
        except _RefusedError as error:
            await self._reset()
            return error.refusal
        except SMTPResponseException as error:
            await self._reset()
            refusal = self._classify(error)
            if len(recipients) == 1:  # some servers rule on a recipient only once they have the email
                self.refused[recipients[0]] = refusal
            return refusal
        except (SMTPException, OSError, ValueError) as error:
            stage = self._stage
            return broken_link(error, in_doubt=stage is Stage.FINAL_DOT, uploading=stage is Stage.MESSAGE)
        finally:
            if self._in_use:
                _drop(self._in_use)

    async def _converse(self, recipients: Sequence[str], message: bytes) -> tuple[str, ...]:
        connection = await self._begin(len(message))
        refused = await self._name_recipients(connection, recipients)
        await (self._transmit(connection, message) if message else connection.rset())
        self._release(connection)
        return refused

    async def _begin(self, size: int) -> SMTP:
        if pooled := self._pool.take():
            # It may have died, or carried as many emails as the server allows on one connection.
            with suppress(SMTPException, OSError):
                return await self._name_sender(pooled, size)
            _drop(pooled)
        self._begin_stage(Stage.OPENING, self._timeout_s)
        return await self._name_sender(await self._pool.connect(), size)

    async def _name_sender(self, connection: SMTP, size: int) -> SMTP:
        self._stage, self._in_use = Stage.SENDER, connection
        declared = [f"SIZE={size}"] if size and connection.supports_extension("size") else []
        await connection.mail(self._sender, options=declared)
        return connection

    async def _name_recipients(self, connection: SMTP, recipients: Sequence[str]) -> tuple[str, ...]:
        """Only a mailbox that is refused for good is left out. Any other refusal stops the whole email,
        since a later try could not go to some recipients alone."""
        self._begin_stage(Stage.RECIPIENT, self._timeout_s)
        refused = self.refused
        for recipient in recipients:
            try:
                await connection.rcpt(recipient)
            except SMTPResponseException as error:
                refused[recipient] = self._classify(error)
                if refused[recipient].reason is not Reason.REJECTED:
                    raise
        if refused and refused.keys() == set(recipients):
            raise _RefusedError(refused[recipients[0]])
        return tuple(refused)

    async def _transmit(self, connection: SMTP, message: bytes) -> None:
        """`SMTP.data` would not say whether a failure came before the final dot."""
        self._begin_stage(Stage.MESSAGE, self._timeout_s + upload_seconds(len(message)))
        reply = await connection.execute_command(b"DATA")
        if reply.code != 354:
            raise SMTPResponseException(reply.code, reply.message)
        await _write(connection, message.replace(b"\n.", b"\n..").removesuffix(b"\r\n") + b"\r\n")
        # Giving up now leaves the email in doubt, and the kernel may still hold megabytes of it.
        self._begin_stage(Stage.FINAL_DOT, self._data_timeout_s + upload_seconds(len(message)))
        reply = await connection.execute_command(b".")
        if not 200 <= reply.code < 300:
            raise SMTPResponseException(reply.code, reply.message)

    def _begin_stage(self, stage: Stage, seconds: float) -> None:
        self._stage = stage
        self._deadline.reschedule(asyncio.get_running_loop().time() + seconds)

    def _classify(self, error: SMTPResponseException) -> Refusal:
        self.advice = advice(error.message, self._pool.ehlo_name)
        return classify(self._stage, error.code, error.message)

    async def _reset(self) -> None:
        """Runs outside the deadline, so that its own failure cannot replace a known refusal."""
        if self._in_use:
            with suppress(SMTPException, OSError):
                await self._in_use.rset(timeout=min(self._timeout_s, 1))
                self._release(self._in_use)

    def _release(self, connection: SMTP) -> None:
        self._in_use = None
        self._pool.put(connection)


async def _write(connection: SMTP, text: bytes) -> None:
    """Returns once the text has left the process. aiosmtplib has no public way to wait for that."""
    if connection.is_connected:
        transport = cast(asyncio.Transport, connection.transport)
        transport.write(text)
        while connection.is_connected and transport.get_write_buffer_size():
            await asyncio.sleep(0.005)
    if not connection.is_connected:
        raise SMTPServerDisconnected("Connection lost")


class _RefusedError(Exception):
    """Ends an exchange early."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


class _Pool:
    """Connections that are encrypted and logged in, kept between emails.

    Whoever uses one holds one of `places`, so that no more than `connections` are ever open.
    """

    def __init__(self, settings: Settings) -> None:
        url = urlsplit(settings.url)
        self._settings = settings
        self._tls = tls_context(settings.ca_file)
        self._implicit_tls = url.scheme == "smtps"
        self._host = url.hostname
        self._port = url.port or (465 if self._implicit_tls else 587 if settings.username else 25)
        self._idle: dict[SMTP, asyncio.TimerHandle] = {}
        self.places = asyncio.Semaphore(settings.connections)
        self.ehlo_name = settings.ehlo_name
        self.size_limit = 0  # what the server last announced, if anything

    def take(self) -> SMTP | None:
        while self._idle:
            connection, timer = self._idle.popitem()
            timer.cancel()
            if connection.is_connected:
                return connection
            _drop(connection)
        return None

    def put(self, connection: SMTP) -> None:
        self._idle[connection] = asyncio.get_running_loop().call_later(_MAX_IDLE_S, self._retire, connection)

    async def connect(self) -> SMTP:
        self.ehlo_name = self.ehlo_name or await asyncio.to_thread(_own_name, self._settings.sender)
        connection = SMTP(
            hostname=self._host,
            port=self._port,
            local_hostname=self.ehlo_name,
            use_tls=self._implicit_tls,
            start_tls=False,
            tls_context=self._tls,
            timeout=None,  # the caller has the deadlines
        )
        try:
            await connection.connect()
            await connection.ehlo()
            if self._settings.starttls and not self._implicit_tls:
                await self._start_tls(connection)
            if self._settings.username:
                await self._log_in(connection)
        except BaseException:
            _drop(connection)
            raise
        announced = connection.esmtp_extensions.get("size", "").strip()
        self.size_limit = int(announced) if announced.isdecimal() and len(announced) < 20 else 0
        return connection

    def close_idle(self) -> None:
        for connection in list(self._idle):
            self._retire(connection)

    async def aclose(self) -> None:
        await asyncio.gather(*map(_quit, iter(self.take, None)))

    def _retire(self, connection: SMTP) -> None:
        """Does not wait for the reply to its farewell."""
        self._idle.pop(connection).cancel()
        if connection.is_connected:
            cast(asyncio.Transport, connection.transport).write(b"QUIT\r\n")
        connection.close()

    async def _start_tls(self, connection: SMTP) -> None:
        if connection.supports_extension("starttls"):
            await connection.starttls()
            await connection.ehlo()
        elif self._settings.ca_file or not self._settings.on_loopback:
            raise _RefusedError(Refusal(reason=Reason.UNREACHABLE, error_name="starttls_not_offered"))

    async def _log_in(self, connection: SMTP) -> None:
        if not connection.supported_auth_methods:
            raise _RefusedError(Refusal(reason=Reason.ACCOUNT_FAULT, error_name="login_not_offered"))
        await connection.login(self._settings.username, self._settings.password.get_secret_value())


def _own_name(sender: str) -> str:
    """Servers refuse a name that is not fully qualified, such as `localhost` or a container's."""
    name = socket.getfqdn()
    is_public = _is_ehlo_name(name) and not name.lower().endswith(_PRIVATE_ENDINGS)
    return name if is_public else parseaddr(sender)[1].rpartition("@")[2]


def _drop(connection: SMTP) -> None:
    """Discards what is unsent. A plain close would wait for a stalled server to read it."""
    if connection.transport:
        cast(asyncio.Transport, connection.transport).abort()
    connection.close()


async def _quit(connection: SMTP) -> None:
    with suppress(SMTPException, OSError):
        await connection.quit(timeout=1)
    _drop(connection)
