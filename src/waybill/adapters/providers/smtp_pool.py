"""SMTP connections that are encrypted and logged in, and are kept between emails."""

import asyncio
import re
import socket
from contextlib import suppress
from email.utils import parseaddr
from typing import TYPE_CHECKING, cast
from urllib.parse import urlsplit

from aiosmtplib import SMTP, SMTPException

from waybill.adapters.providers.link import tls_context
from waybill.domain.events import Reason
from waybill.domain.replies import Refusal

if TYPE_CHECKING:
    from waybill.adapters.providers.smtp import Settings

is_ehlo_name = re.compile(
    r"([A-Za-z0-9-]{1,63}\.){1,20}[A-Za-z][A-Za-z0-9-]{0,62}|\[(IPv6:)?[0-9A-Fa-f.:]+\]"
).fullmatch

_MAX_IDLE_S = 5  # an idle connection counts against the account's limit too
_PRIVATE_ENDINGS = (".localdomain", ".localhost", ".local", ".internal", ".lan", ".home", ".arpa")


class RefusedError(Exception):
    """Ends an exchange early."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


class Pool:
    """Whoever uses a connection holds one of `places`, so that no more than `connections` are ever open."""

    def __init__(self, settings: "Settings") -> None:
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
            drop(connection)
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
            drop(connection)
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
            raise RefusedError(Refusal(reason=Reason.UNREACHABLE, error_name="starttls_not_offered"))

    async def _log_in(self, connection: SMTP) -> None:
        if not connection.supported_auth_methods:
            raise RefusedError(Refusal(reason=Reason.ACCOUNT_FAULT, error_name="login_not_offered"))
        await connection.login(self._settings.username, self._settings.password.get_secret_value())


def _own_name(sender: str) -> str:
    """Servers refuse a name that is not fully qualified, such as `localhost` or a container's."""
    name = socket.getfqdn()
    is_public = is_ehlo_name(name) and not name.lower().endswith(_PRIVATE_ENDINGS)
    return name if is_public else parseaddr(sender)[1].rpartition("@")[2]


def drop(connection: SMTP) -> None:
    """Discards what is unsent. A plain close would wait for a stalled server to read it."""
    if connection.transport:
        cast(asyncio.Transport, connection.transport).abort()
    connection.close()


async def _quit(connection: SMTP) -> None:
    with suppress(SMTPException, OSError):
        await connection.quit(timeout=1)
    drop(connection)
