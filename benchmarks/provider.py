"""The provider's process: answers in 20 ms and counts for itself. It shares the cores, so it does little."""

import asyncio
import random
import sys
import time
import zlib
from functools import partial
from http import HTTPStatus
from typing import cast

import httptools
import msgspec
import uvloop

from benchmarks.forms import MARKER
from benchmarks.smtp_sink import take_mail

LATENCY_S = 0.020
BATCH_LIMIT = 100
_SINGLE_PATH = b"/v3/mail/send"  # SendGrid's, which has no batch and no key
_decode_batch = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Behaviour(msgspec.Struct):
    requests_per_second: int | None = None
    # Each email's first try gets a 503, with a Retry-After drawn from this range.
    first_try_retry_after_s: tuple[int, int] | None = None
    refuse_all: bool = False
    needs_key: bool = True


class Tally(msgspec.Struct):
    requests: int = 0
    throttled: int = 0
    deferred: int = 0
    emails: int = 0
    doubled: int = 0
    unmarked: int = 0


class Reply(msgspec.Struct):
    status: int
    body: bytes
    headers: bytes = b""

    def encode(self, more_headers: bytes = b"") -> bytes:
        return b"HTTP/1.1 %d %s\r\ncontent-type: application/json\r\ncontent-length: %d\r\n%s%s\r\n%s" % (
            self.status,
            _PHRASES[self.status],
            len(self.body),
            self.headers,
            more_headers,
            self.body,
        )


_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}


def _refusal(status: int, name: str, retry_after_s: int | None = None) -> Reply:
    headers = b"" if retry_after_s is None else b"retry-after: %d\r\n" % retry_after_s
    return Reply(status, msgspec.json.encode({"name": name, "message": name}), headers)


class Account:
    def __init__(self) -> None:
        self._behaviour = Behaviour()
        self._tally = Tally()
        self._arrivals: dict[int, float] = {}
        self._tried: set[int] = set()
        self._remembered: dict[bytes, tuple[int, bytes]] = {}
        self._window = self._used = 0
        self._chance = random.Random(0)

    def control(self, path: bytes, body: bytes) -> bytes:
        if path == b"/control/behaviour":
            self._behaviour = msgspec.json.decode(body, type=Behaviour)
        answer = self._arrivals if path == b"/control/arrivals" else self._tally
        return Reply(200, msgspec.json.encode(answer)).encode()

    def send(self, path: bytes, key: bytes, body: bytes) -> bytes:
        self._tally.requests += 1
        limit = self._behaviour.requests_per_second
        if limit is None:
            return self._once(path, key, body).encode()
        window = int(time.monotonic())
        self._used = self._used + 1 if window == self._window else 1
        self._window = window
        headers = b"ratelimit-limit: %d\r\nratelimit-remaining: %d\r\nratelimit-reset: 1\r\n"
        headers %= (limit, max(0, limit - self._used))
        if self._used <= limit:
            return self._once(path, key, body).encode(headers)
        self._tally.throttled += 1
        return _refusal(429, "rate_limit_exceeded", 1).encode(headers)

    def take_one(self, email: bytes) -> None:
        if marker := MARKER.search(email):
            self._count([int(marker[1])])
        else:
            self._tally.unmarked += 1

    def _once(self, path: bytes, key: bytes, body: bytes) -> Reply:
        if path == _SINGLE_PATH:
            self.take_one(body)
            return Reply(202, b"", b"x-message-id: %d\r\n" % self._tally.emails)
        if not key and not self._behaviour.needs_key:
            return self._accept(path, body)
        if not key:
            return _refusal(400, "idempotency_key_required")
        checksum = zlib.crc32(body)
        if first := self._remembered.get(key):
            if first[0] != checksum:
                return _refusal(409, "idempotency_conflict")
            return Reply(200, first[1], b"idempotent-replayed: true\r\n")
        reply = self._accept(path, body)
        if reply.status == 200:
            self._remembered[key] = (checksum, reply.body)
        return reply

    def _accept(self, path: bytes, body: bytes) -> Reply:
        if path not in (b"/emails", b"/emails/batch"):
            return _refusal(404, "not_found")
        markers = list(map(MARKER.search, [body] if path == b"/emails" else _decode_batch(body)))
        numbers = [int(marker[1]) for marker in markers if marker]
        if len(numbers) < len(markers):
            self._tally.unmarked += len(markers) - len(numbers)
            return _refusal(422, "validation_error")
        if len(numbers) > BATCH_LIMIT:
            return _refusal(422, "validation_error")
        if (delays := self._behaviour.first_try_retry_after_s) and not self._tried.issuperset(numbers):
            self._tried.update(numbers)
            self._tally.deferred = len(self._tried)
            return _refusal(503, "service_unavailable", self._chance.randint(*delays))
        if self._behaviour.refuse_all:
            errors = [{"index": index, "message": "refused"} for index in range(len(numbers))]
            batch = Reply(200, msgspec.json.encode({"data": [], "errors": errors}))
            return _refusal(422, "validation_error") if path == b"/emails" else batch
        self._count(numbers)
        ids = b",".join([b'{"id":"00000000-0000-4000-8000-%012d"}' % number for number in numbers])
        return Reply(200, ids if path == b"/emails" else b'{"data":[%s]}' % ids)

    def _count(self, numbers: list[int]) -> None:
        self._arrivals.update(dict.fromkeys(numbers, time.monotonic()))
        self._tally.doubled += self._tally.emails + len(numbers) - len(self._arrivals)
        self._tally.emails = len(self._arrivals)


class Connection(asyncio.Protocol):
    def __init__(self, account: Account) -> None:
        self._account = account
        self._parser = httptools.HttpRequestParser(self)
        self._later = asyncio.get_running_loop().call_later
        self._path = self._key = b""
        self._chunks: list[bytes] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self._path += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"idempotency-key":
            self._key = value

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        body = b"".join(self._chunks)
        if self._path.startswith(b"/control/"):
            self._write(self._account.control(self._path, body))
        else:
            self._later(LATENCY_S, self._write, self._account.send(self._path, self._key, body))
        self._path = self._key = b""
        self._chunks.clear()

    def _write(self, reply: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(reply)


async def serve(port: int, smtp_port: int) -> None:
    account = Account()
    loop = asyncio.get_running_loop()
    await asyncio.start_server(partial(take_mail, account.take_one, LATENCY_S), "127.0.0.1", smtp_port)
    server = await loop.create_server(lambda: Connection(account), "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(*map(int, sys.argv[1:])))
