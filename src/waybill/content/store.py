"""Reading, searching and deleting forms across all the segments.

A change writes its new segment before it deletes the old one. So a crash or a second writer can leave a
form in two segments, which readers allow for, but never in none.
"""

import asyncio
from bisect import bisect_left
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Protocol, TypeVar

from msgspec import msgpack
from stringzilla import contains

from waybill.content.segment import Entry, Kept, Segment, StoredForm, Summary, encode
from waybill.content.words import Query
from waybill.domain.content import Request
from waybill.schemas import codec

T = TypeVar("T")
Wanted = Callable[[Summary], object]

SEGMENT_BYTES = 1024 * 1024
"""Reading one form unpacks this much, and erasing one rewrites it."""

_SMALL_SEGMENTS = 8
_READS_AT_ONCE = 8
_KEPT_UNPACKED = 4
_ABOVE_EVERY_ID = chr(0x10FFFF) * 65


class Blobs(Protocol):
    """Files under the hash of their bytes. Any call may raise `UnavailableError`, and a read of a file that
    is not there raises `FileNotFoundError`."""

    async def write(self, data: bytes) -> str:
        """Gives its name, once it is durable."""

    async def read(self, sha256: str) -> bytes: ...

    async def read_part(self, sha256: str, start: int, length: int) -> bytes: ...

    async def names(self) -> set[str]: ...

    async def delete(self, sha256: str) -> bool: ...


class ContentStore:
    """Forms that are added can be read at once, and are durable after `flush`."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._segments: dict[str, Segment] = {}
        self._is_listed = False
        self._unsaved: list[StoredForm] = []
        self._unsaved_bytes = 0
        self._unsaved_segment: Segment | None = None
        self._last_read: dict[bytes, dict[str, tuple[int, bytes]]] = {}
        self._changing = asyncio.Lock()

    @property
    def is_full(self) -> bool:
        """Whether to flush before adding more."""
        return self._unsaved_bytes >= SEGMENT_BYTES

    def add(self, form: StoredForm) -> None:
        self._unsaved.append(form)
        self._unsaved_bytes += len(form.record)
        self._unsaved_segment = None

    async def flush(self) -> None:
        async with self._changing:
            count = len(self._unsaved)
            await self._write(self._unsaved[:count])
            self._set_unsaved(self._unsaved[count:])

    async def refresh(self) -> None:
        """Learns what other processes have written and deleted."""
        async with self._changing:
            while (names := await _settled_names(self._blobs)) != self._segments.keys():
                self._segments = {name: each for name, each in self._segments.items() if name in names}
                with suppress(FileNotFoundError):
                    for name in sorted(names - self._segments.keys()):
                        self._segments[name] = await self._open(name)
            self._is_listed = True

    async def read(self, ids: Iterable[str]) -> dict[str, Kept]:
        """Those of the forms that it has."""
        found: dict[str, Kept] = {}
        wanted = set(ids)
        async for forms in self._each(partial(self._read, wanted), _may_hold(wanted)):
            found |= forms
        return found

    async def recall(self, delivery_id: str) -> Kept | None:
        """For a process that does not write the store, and so must look at it afresh."""
        await self.refresh()
        return (await self.read([delivery_id])).get(delivery_id)

    async def search(self, query: Query) -> set[str]:
        return {each async for ids in self.search_in_order(query) for each in ids}

    async def search_in_order(self, query: Query, *, newest_first: bool = False) -> AsyncIterator[list[str]]:
        """A range of ids at a time, each larger than the last, so that a first page need not wait for the rest."""
        if not self._is_listed:
            await self.refresh()
        starts = sorted({each.summary.first_id for each in self._segments.values()}, reverse=newest_first)
        cuts = sorted(starts[4**step] for step in range(1, len(starts).bit_length()) if 4**step < len(starts))
        for low, high in sorted(pairwise(["", *cuts, _ABOVE_EVERY_ID]), reverse=newest_first):
            found = self._each(partial(_search, query), partial(_overlaps, low, high))
            yield sorted(
                {each async for ids in found for each in ids if low <= each < high}, reverse=newest_first
            )

    def entries(self, wanted: Wanted) -> AsyncIterator[list[Entry]]:
        """Of each segment with such a summary."""
        return self._each(Segment.entries, wanted)

    async def entries_of(self, ids: set[str]) -> list[Entry]:
        async def entries(segment: Segment) -> list[Entry]:
            return await segment.entries() if await _holds_any(segment, ids) else []

        return [e async for some in self._each(entries, _may_hold(ids)) for e in some if e.id in ids]

    async def files_in_use(self, files: set[str], *, but_for: Collection[str] = ()) -> set[str]:
        """Those of the uploads that some form names."""
        may_hold = _may_hold(but_for)

        async def named(segment: Segment) -> Collection[str]:
            if not may_hold(segment.summary):
                return segment.summary.files
            return [
                file for entry in await segment.entries() if entry.id not in but_for for file in entry.files
            ]

        naming = self._each(named, lambda summary: not summary.files.isdisjoint(files))
        return files & {file async for some in naming for file in some}

    async def delete(self, ids: set[str]) -> None:
        """When it returns, no file of the store has a byte of them."""

        async def rewrite(segment: Segment) -> None:
            if segment.name and await _holds_any(segment, ids):
                await self._replace([segment], without=ids)

        async with self._changing:
            self._set_unsaved([form for form in self._unsaved if form.entry.id not in ids])
        async for _ in self._each(rewrite, _may_hold(ids)):
            pass

    async def compact(self) -> None:
        """A quiet site makes a segment for each form, and expiry leaves scraps of others."""
        small = [each for each in self._segments.values() if each.summary.size < SEGMENT_BYTES // 2]
        if len(small) >= _SMALL_SEGMENTS:
            for neighbours in _groups(sorted(small, key=lambda each: each.summary.first_id)):
                with suppress(FileNotFoundError):  # one has been rewritten meanwhile
                    await self._replace(neighbours)

    async def _read(self, ids: set[str], segment: Segment) -> dict[str, Kept]:
        """A caller that goes through many forms one by one meets them a segment at a time."""
        records = self._last_read.get(segment.summary.nonce)
        if records is None:
            if not await _holds_any(segment, ids):
                return {}
            pairs = zip(await segment.entries(), await segment.column("records", list[bytes]), strict=True)
            records = {entry.id: (entry.shard, record) for entry, record in pairs}
            self._last_read = dict(
                [*self._last_read.items(), (segment.summary.nonce, records)][-_KEPT_UNPACKED:]
            )
        return {key: _decoded(*records[key]) for key in ids & records.keys()}

    async def _replace(self, old: Sequence[Segment], without: Collection[str] = ()) -> None:
        async with self._changing:
            forms = {form.entry.id: form for segment in old for form in await segment.forms()}
            await self._write([form for key, form in forms.items() if key not in without])
            for segment in old:
                await self._blobs.delete(segment.name)
                self._segments.pop(segment.name, None)

    async def _write(self, forms: Sequence[StoredForm]) -> None:
        if forms:
            name = await self._blobs.write(encode(forms))
            with suppress(FileNotFoundError):  # another writer has rewritten it already
                self._segments[name] = await self._open(name)

    async def _open(self, name: str) -> Segment:
        return await Segment.open(name, partial(self._blobs.read_part, name))

    def _set_unsaved(self, forms: list[StoredForm]) -> None:
        self._unsaved, self._unsaved_segment = forms, None
        self._unsaved_bytes = sum(len(form.record) for form in forms)

    async def _each(
        self, job: Callable[[Segment], Awaitable[T]], wanted: Wanted = lambda _: True
    ) -> AsyncIterator[T]:
        """Does the job on every such segment. If one has been rewritten, it goes on to those that are new."""
        if not self._is_listed:
            await self.refresh()
        if self._unsaved and not self._unsaved_segment:
            self._unsaved_segment = await Segment.in_memory(encode(self._unsaved))
        segments = [*self._segments.values(), *filter(None, [self._unsaved_segment])]
        seen: set[str] = set()
        while fresh := [each for each in segments if each.name not in seen and wanted(each.summary)]:
            seen.update(each.name for each in fresh)
            some_are_gone = False
            for start in range(0, len(fresh), _READS_AT_ONCE):
                jobs = map(job, fresh[start : start + _READS_AT_ONCE])
                for result in await asyncio.gather(*jobs, return_exceptions=True):
                    if isinstance(result, FileNotFoundError):
                        some_are_gone = True
                    elif isinstance(result, BaseException):
                        raise result
                    else:
                        yield result
            if some_are_gone:
                await self.refresh()
                segments = list(self._segments.values())


async def copy_segments(blobs: Blobs) -> AsyncIterator[tuple[str, bytes]]:
    """For a backup, while the store is in use: every form that it held at the start and still holds."""
    seen: set[str] = set()
    is_whole = False
    while not is_whole:
        is_whole = True
        for name in sorted(await _settled_names(blobs) - seen):
            seen.add(name)
            try:
                data = await blobs.read(name)
            except FileNotFoundError:
                is_whole = False
            else:
                yield name, data


async def _settled_names(blobs: Blobs) -> set[str]:
    """One listing can miss both a segment that is being replaced and its replacement."""
    names = await blobs.names()
    while (again := await blobs.names()) != names:
        names = again
    return names


def _may_hold(ids: Iterable[str]) -> Wanted:
    """Ids rise with time, so this passes over nearly every segment."""
    ordered = sorted(ids)

    def may_hold(summary: Summary) -> bool:
        place = bisect_left(ordered, summary.first_id)
        return place < len(ordered) and ordered[place] <= summary.last_id

    return may_hold


def _overlaps(low: str, high: str, summary: Summary) -> bool:
    return summary.first_id < high and low <= summary.last_id


def _groups(segments: Sequence[Segment]) -> list[list[Segment]]:
    groups: list[list[Segment]] = [[]]
    for segment in segments:
        if sum(each.summary.size for each in groups[-1]) + segment.summary.size > SEGMENT_BYTES:
            groups.append([])
        groups[-1].append(segment)
    return [group for group in groups if len(group) > 1]


async def _holds_any(segment: Segment, ids: set[str]) -> bool:
    return not ids.isdisjoint(await segment.column("ids", list[str]))


def _decoded(shard: int, record: bytes) -> Kept:
    request = codec.decode(record, Request)
    return Kept(shard, request.event, request.content)


async def _search(query: Query, segment: Segment) -> list[str]:
    frames = await segment.frames("ids", "vocabulary")
    ids, references = segment.unpacked(frames["ids"]), segment.unpacked(frames["references"])
    places = _containing(ids, query.id_part) | _containing(references, query.reference_part)
    if query.may_match(frames["vocabulary"]):
        places |= query.matches((await segment.frames("text", "text"))["text"])
    names: list[str] = msgpack.decode(ids) if places else []
    return [names[place] for place in places]


def _containing(column: bytes, part: str) -> set[int]:
    if not part or not contains(column, part.encode()):
        return set()
    return {place for place, value in enumerate(msgpack.decode(column)) if part in value}
