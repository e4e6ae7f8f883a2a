"""TXT records, on dnspython."""

from ipaddress import ip_address

from dns.asyncresolver import Resolver
from dns.exception import DNSException
from dns.resolver import NXDOMAIN, NoAnswer

from waybill.config.values import split_listen
from waybill.errors import SettingsError, UnavailableError

_TIMEOUT_S = 4


class TxtRecords:
    def __init__(self, server: str | None) -> None:
        """Asks that `address:port` alone, or else the system's resolver."""
        try:
            self._server = None if server is None else split_listen(server)
            if self._server:
                ip_address(self._server[0])
        except ValueError:
            raise SettingsError("--dns must be an IP address and a port, like 127.0.0.1:53.") from None

    async def lookup(self, name: str) -> list[str]:
        try:
            resolver = Resolver(configure=self._server is None)
            if self._server:
                resolver.port = self._server[1]
                resolver.nameservers = [self._server[0]]
            answer = await resolver.resolve(name, "TXT", search=False, lifetime=_TIMEOUT_S)
        except (NXDOMAIN, NoAnswer):
            return []
        except DNSException as error:
            raise UnavailableError(
                f"DNS gave no answer for {name!r} ({type(error).__name__}). "
                "Try again, or name another server with --dns."
            ) from None
        return [b"".join(record.strings).decode(errors="replace") for record in answer]
