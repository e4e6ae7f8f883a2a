"""SMTP. It has no idempotency keys, so doubt is kept to the wait for the reply to the final dot."""

import asyncio
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from email.utils import formatdate, parseaddr
from typing import cast

import msgspec
from aiosmtplib import SMTP, SMTPException, SMTPResponseException, SMTPServerDisconnected

from waybill.adapters.providers.link import broken_link, describe
from waybill.adapters.providers.mime import compose
from waybill.adapters.providers.smtp_pool import Pool, RefusedError, drop
from waybill.adapters.providers.smtp_replies import Stage, classify
from waybill.config.providers import ProviderSettings
from waybill.domain.content import Email, File
from waybill.domain.events import Reason
from waybill.domain.replies import Processed, Refusal, Reply, Traits, Verdict


class _Frozen(msgspec.Struct):
    sender: str
    date: str
    email: Email


class SmtpProvider:
    def __init__(self, settings: ProviderSettings) -> None:
        self.traits = Traits(
            endpoint=f"smtp {settings.url}", max_batch=1, key_memory_ms=0, max_in_flight=settings.connections
        )
        self._settings = settings
        self._pool = Pool(settings)

    def freeze(self, emails: Sequence[Email]) -> bytes:
        (email,) = emails
        return msgspec.json.encode(_Frozen(self._settings.sender, formatdate(usegmt=True), email))

    async def send(self, key: str, body: bytes, count: int, files: Sequence[tuple[File, bytes]]) -> Reply:
        frozen = msgspec.json.decode(body, type=_Frozen)
        sender = parseaddr(frozen.sender)[1]
        message_id = f"{hashlib.sha256(key.encode()).hexdigest()[:32]}@{sender.rpartition('@')[2]}"
        try:
            message = await _compose(frozen, key, message_id, files)
        except ValueError:
            return Reply(Refusal(reason=Reason.REJECTED, error_name="unusable_address", ours=True))
        outcome = await _Exchange(self._pool, self._settings, sender).run(frozen.email.to, message)
        if isinstance(outcome, Refusal):
            return Reply(outcome)
        return Reply(Processed(verdicts=(Verdict(True, message_id, refused_recipients=outcome),), status=250))

    async def check_key(self) -> str | None:
        sender = parseaddr(self._settings.sender)[1]
        outcome = await _Exchange(self._pool, self._settings, sender).run((), b"")
        return describe(self._settings, outcome) if isinstance(outcome, Refusal) else None

    async def aclose(self) -> None:
        await self._pool.aclose()


async def _compose(frozen: _Frozen, key: str, message_id: str, files: Sequence[tuple[File, bytes]]) -> bytes:
    headers = {
        "Date": frozen.date,
        "Message-ID": f"<{message_id}>",
        "Resend-Idempotency-Key": key,
        "X-Waybill-Delivery-Id": frozen.email.delivery_id,
    }
    if files:
        return await asyncio.to_thread(compose, frozen.sender, frozen.email, headers, files)
    return compose(frozen.sender, frozen.email, headers, files)


class _Exchange:
    """One email's commands. Its stage says what a reply, or the lack of one, means."""

    def __init__(self, pool: Pool, settings: ProviderSettings, sender: str) -> None:
        self._pool = pool
        self._timeout_s = settings.timeout / 1000
        self._sender = sender
        self._stage = Stage.OPENING
        self._in_use: SMTP | None = None

    async def run(self, recipients: Sequence[str], message: bytes) -> tuple[str, ...] | Refusal:
        """Gives the recipients that were refused. With no message it stops once the sender is accepted."""
        try:
            async with asyncio.timeout(self._timeout_s):
                return await self._converse(recipients, message)
        except RefusedError as error:
            await self._reset()
            return error.refusal
        except SMTPResponseException as error:
            await self._reset()
            return classify(self._stage, error.code, error.message)
        except (SMTPException, OSError, ValueError) as error:
            return broken_link(error, in_doubt=self._stage is Stage.FINAL_DOT)
        finally:
            if self._in_use:
                drop(self._in_use)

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
            drop(pooled)
        self._stage = Stage.OPENING
        return await self._name_sender(await self._pool.connect(), size)

    async def _name_sender(self, connection: SMTP, size: int) -> SMTP:
        self._stage, self._in_use = Stage.SENDER, connection
        declared = [f"SIZE={size}"] if size and connection.supports_extension("size") else []
        await connection.mail(self._sender, options=declared)
        return connection

    async def _name_recipients(self, connection: SMTP, recipients: Sequence[str]) -> tuple[str, ...]:
        """Only a mailbox that is refused for good is left out. Any other refusal stops the whole email,
        since a later try could not go to some recipients alone."""
        self._stage = Stage.RECIPIENT
        refused: dict[str, Refusal] = {}
        for recipient in recipients:
            try:
                await connection.rcpt(recipient)
            except SMTPResponseException as error:
                refused[recipient] = classify(self._stage, error.code, error.message)
                if refused[recipient].reason is not Reason.REJECTED:
                    raise
        if refused and refused.keys() == set(recipients):
            raise RefusedError(refused[recipients[0]])
        return tuple(refused)

    async def _transmit(self, connection: SMTP, message: bytes) -> None:
        """`SMTP.data` would not say whether a failure came before the final dot."""
        self._stage = Stage.MESSAGE
        reply = await connection.execute_command(b"DATA")
        if reply.code != 354:
            raise SMTPResponseException(reply.code, reply.message)
        await _write(connection, message.replace(b"\n.", b"\n..").removesuffix(b"\r\n") + b"\r\n")
        self._stage = Stage.FINAL_DOT
        reply = await connection.execute_command(b".")
        if not 200 <= reply.code < 300:
            raise SMTPResponseException(reply.code, reply.message)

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
    if connection.protocol and connection.is_connected:
        transport = cast(asyncio.Transport, connection.protocol.transport)
        transport.write(text)
        while connection.is_connected and transport.get_write_buffer_size():
            await asyncio.sleep(0.005)
    if not connection.is_connected:
        raise SMTPServerDisconnected("Connection lost")
