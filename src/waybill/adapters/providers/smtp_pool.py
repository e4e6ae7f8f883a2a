"""SMTP connections that are encrypted and logged in, and are kept between emails."""

import asyncio
import socket
import time
from contextlib import suppress
from typing import cast
from urllib.parse import urlsplit

from aiosmtplib import SMTP, SMTPException

from waybill.adapters.providers.link import tls_context
from waybill.config.providers import ProviderSettings
from waybill.domain.events import Reason
from waybill.domain.replies import Refusal

_MAX_IDLE_S = 20  # after longer, a firewall may have dropped the connection without a word


class RefusedError(Exception):
    """Ends an exchange early."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


class Pool:
    """It has no limit of its own: the worker keeps to the provider's `max_in_flight`."""

    def __init__(self, settings: ProviderSettings) -> None:
        url = urlsplit(settings.url)
        self._settings = settings
        self._tls = tls_context(settings.ca_file)
        self._implicit_tls = url.scheme == "smtps"
        self._host = url.hostname
        self._port = url.port or (465 if self._implicit_tls else 587 if settings.username else 25)
        self._own_name = ""
        self._idle: list[tuple[SMTP, float]] = []

    def take(self) -> SMTP | None:
        while self._idle:
            connection, since = self._idle.pop()
            if connection.is_connected and time.monotonic() - since < _MAX_IDLE_S:
                return connection
            drop(connection)
        return None

    def put(self, connection: SMTP) -> None:
        self._idle.append((connection, time.monotonic()))

    async def connect(self) -> SMTP:
        self._own_name = self._own_name or await asyncio.to_thread(socket.getfqdn)
        connection = SMTP(
            hostname=self._host,
            port=self._port,
            local_hostname=self._own_name,
            use_tls=self._implicit_tls,
            start_tls=False,
            tls_context=self._tls,
            timeout=None,  # the caller has one deadline for the whole exchange
        )
        try:
            await connection.connect()
            await connection.ehlo()
            if self._settings.starttls and not self._implicit_tls:
                await self._start_tls(connection)
            if self._settings.username:
                await self._log_in(connection)
        except BaseException:
            drop(connection)
            raise
        return connection

    async def aclose(self) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(*(_quit(connection) for connection, _ in idle))

    async def _start_tls(self, connection: SMTP) -> None:
        if connection.supports_extension("starttls"):
            await connection.starttls()
            await connection.ehlo()
        elif self._settings.ca_file or not self._settings.on_loopback:
            raise RefusedError(Refusal(reason=Reason.UNREACHABLE, error_name="starttls_not_offered"))

    async def _log_in(self, connection: SMTP) -> None:
        if not connection.supported_auth_methods:
            raise RefusedError(Refusal(reason=Reason.ACCOUNT_FAULT, error_name="login_not_offered"))
        await connection.login(self._settings.username, self._settings.password.get_secret_value())


def drop(connection: SMTP) -> None:
    """Discards what is unsent. A plain close would wait for a stalled server to read it."""
    if connection.transport:
        cast(asyncio.Transport, connection.transport).abort()
    connection.close()


async def _quit(connection: SMTP) -> None:
    with suppress(SMTPException, OSError):
        await connection.quit(timeout=1)
    drop(connection)
