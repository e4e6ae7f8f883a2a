"""The sockets that kafka-python is given, through its hook for proxies."""

import socket
from typing import Any

from kafka.net.inet import KafkaNetSocket

DIRECT = "direct://"

_RECEIVE_BYTES = 256 * 1024


class _Socket(socket.socket):
    """Each system call gives up the GIL, and a busy role takes a millisecond to hand it back."""

    def recv(self, size: int, flags: int = 0) -> bytes:
        """kafka-python asks for 4 KiB at a time, until there is no more."""
        return super().recv(max(size, _RECEIVE_BYTES), flags)

    def __repr__(self) -> str:
        """The default makes two system calls, and the selector asks for it at each wait."""
        return f"<socket {self.fileno()}>"


class _Direct(KafkaNetSocket):  # type: ignore[misc]
    SCHEMES = (DIRECT.removesuffix("://"),)

    def socket(self, *kind: Any) -> _Socket:
        return _Socket(*kind)

    async def sock_connect(self, net: Any, sock: _Socket, *address: Any, **deadline: Any) -> Any:
        """kafka-python leaves one that fails open, so a long outage would use up a role's files."""
        try:
            return await super().sock_connect(net, sock, *address, **deadline)
        except BaseException:
            sock.close()
            raise
