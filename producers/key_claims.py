"""Which request first used an idempotency key. Kafka decides, so that every intake and program agrees.

A request under a key that is not known here appends a claim to one partition, and reads on until it meets
a claim of that key. The first in the partition stands for 24 hours, whoever wrote it.
"""

import asyncio
from contextlib import suppress

import structlog

from waybill.domain.checkpoint import Sightings
from waybill.errors import UnavailableError
from waybill.journal import scan
from waybill.ports import Clock, Log, Place, Reader, Record, Sighting, Write
from waybill.producers.gathering import Gatherer
from waybill.schemas import codec, topics

KEY_MEMORY_MS = 86_400_000
"""The same as a worker's, which drops the request that a repeat writes again."""

_PLACE = Place(topics.SENDER_KEYS, 0)
_HOUR_MS = 3_600_000
_FRESH_MS = 5_000
_DEADLINE_S = 8

logger = structlog.get_logger()


class KeyClaims:
    """It reads only when it is asked, and keeps a day's claims in memory. They hold digests, and no content."""

    def __init__(self, log: Log, clock: Clock) -> None:
        self._log = log
        self._clock = clock
        self._firsts: dict[bytes, Sighting] = {}
        self._claims = Gatherer(self._settle)
        self._reading = asyncio.Lock()
        self._reader: Reader | None = None
        self._offset = 0
        self._fresh_until = self._trim_at = clock.elapsed()

    def first(self, key: bytes, at: int) -> Sighting | None:
        """The claim that stands at that time, if it is known already."""
        first = self._firsts.get(key)
        return first if first and at - first.at <= KEY_MEMORY_MS else None

    async def claim(self, key: bytes, own: Sighting) -> Sighting:
        """Gives the claim that stands: this one, or an earlier."""
        return self.first(key, own.at) or await self._claims.add((key, own))

    async def aclose(self) -> None:
        if self._reader:
            await self._reader.aclose()

    async def _settle(self, claims: list[tuple[bytes, Sighting]]) -> list[Sighting]:
        if self._reader is None:
            await self._log.prepare([topics.SENDER_KEYS])
        reader = self._reader = self._reader or self._log.reader(follow=True)
        try:
            async with asyncio.timeout(_DEADLINE_S), self._reading:
                await self._catch_up(reader)
                if new := {key: own for key, own in reversed(claims) if not self.first(key, own.at)}:
                    await self._log.append([Write(*_PLACE, _encoded(new))])
                while not all(self.first(key, own.at) for key, own in claims):
                    for records, reached in (await reader.read({_PLACE: self._offset})).values():
                        self._learn(records)
                        self._offset = reached
                self._fresh_until = self._clock.elapsed() + _FRESH_MS
        except (TimeoutError, UnavailableError) as error:
            self._fresh_until = self._clock.elapsed()
            raise UnavailableError(str(error) or "Kafka did not give the idempotency keys in time.") from None
        return [self._firsts[key] for key, _ in claims]

    async def _catch_up(self, reader: Reader) -> None:
        """A claim that loses must follow the first closely, or it would stand once the first is trimmed."""
        if self._clock.elapsed() >= self._fresh_until:
            start, end = (await self._log.bounds([_PLACE]))[_PLACE]
            self._offset = self._offset if start <= self._offset <= end else start
            async for records in scan(reader, _PLACE, self._offset, end):
                self._learn(records)
            self._offset = end
        if self._clock.elapsed() >= self._trim_at:
            await self._trim()

    def _learn(self, records: list[Record]) -> None:
        for record in records:
            with suppress(codec.UndecodableError):  # no intake wrote it
                seen = codec.decode(record.value, Sightings)
                claims = map(Sighting, seen.delivery_ids, seen.digests, seen.times)
                for key, claim in zip(seen.keys, claims, strict=False):
                    self._firsts[key] = self.first(key, claim.at) or claim
            self._offset = record.offset + 1

    async def _trim(self) -> None:
        self._trim_at = self._clock.elapsed() + _HOUR_MS
        before = self._clock.now() - KEY_MEMORY_MS - _HOUR_MS
        self._firsts = {key: first for key, first in self._firsts.items() if first.at >= before}
        try:
            await self._log.trim({_PLACE: await self._log.offset_at(_PLACE, before)})
        except UnavailableError as error:
            logger.warning("idempotency_keys_not_trimmed", cause=str(error))


def _encoded(claims: dict[bytes, Sighting]) -> bytes:
    ids, digests, times = zip(*claims.values(), strict=True)
    return codec.encode(Sightings([*claims], [*ids], [*digests], [*times]))
