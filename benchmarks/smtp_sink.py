"""The provider's SMTP side: just enough of the protocol to take mail, at little cost to the shared cores."""

import asyncio
from collections.abc import Callable
from email import message_from_bytes

_REPLIES = {b"EHLO": b"250-provider\r\n250-8BITMIME\r\n250 PIPELINING\r\n", b"QUIT": b"221 Bye\r\n"}


async def take_mail(
    accept: Callable[[bytes], None],
    latency_s: float,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    """Gives `accept` the decoded text of each email."""
    writer.write(b"220 provider\r\n")
    while line := await reader.readline():
        if (verb := line[:4].upper()) == b"DATA":
            writer.write(b"354 Go on\r\n")
            parts = message_from_bytes(await reader.readuntil(b"\r\n.\r\n")).walk()
            accept(b"".join(part.get_payload(decode=True) or b"" for part in parts))
            await asyncio.sleep(latency_s)
        writer.write(_REPLIES.get(verb, b"250 OK\r\n"))
    writer.close()
