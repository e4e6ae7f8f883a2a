"""Moving a drained log to an empty one.

What each of the target's partitions must hold follows from the source alone. So a move that was
interrupted finds its own beginning there and goes on, and anything else that it finds is refused.
"""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, aclosing, suppress
from typing import NamedTuple

from msgspec.structs import replace

from waybill.control import PLACE, Control
from waybill.domain.checkpoint import Checkpoint, Position, Sightings
from waybill.domain.control import ContentStored, Pace, ShardStatus
from waybill.domain.timers import Timer
from waybill.errors import UnavailableError, WaybillError
from waybill.journal import records_in, scan
from waybill.ports import Bounds, Log, Place, Reader, Write
from waybill.schemas import codec, topics
from waybill.shard_state.checkpoints import last_checkpoint, require_no_history, resume_from
from waybill.shard_state.damage import damaged_topics
from waybill.shard_state.open_work import kept_work
from waybill.upkeep.copying import append_all, begins
from waybill.upkeep.patience import patiently
from waybill.upkeep.ports import Cluster, topics_of

# `repeats` comes first: a worker refuses a shard that has a record there and no checkpoint.
_COPIED = (topics.REPEATS, topics.EVENTS, topics.REQUESTS, topics.PARKED, topics.UNREADABLE)
_STAMPED = (topics.REPEATS, topics.EVENTS)  # their keys count a shard's writes, which start afresh
_SESSION_S = 10  # the group lists a killed worker until its session has lapsed
_RETIRED = "retired-"


class Moved(NamedTuple):
    shards: int
    requests: int
    parked: int


class Move:
    """Call `check_source`, which learns the number of shards, and then `run`."""

    def __init__(self, source: Cluster, reader: Reader) -> None:
        self._source = source
        self._reader = reader
        self._control = Control(source)
        self._checkpoints: dict[int, Checkpoint] = {}
        self._bounds: dict[Place, Bounds] = {}

    async def check_source(self) -> None:
        existing = await self._source.existing()
        if not existing.keys() >= set(topics_of(1, ())):
            raise WaybillError("There is no log to move. Check --config, data_dir and kafka.topic_prefix.")
        await self._source.prepare([topics.CONTROL])
        await self._control.catch_up()
        await self._source.prepare(topics.everything(self._control.state.queues))
        await patiently(self._require_no_workers, _SESSION_S)

    async def run(self, target: Log, copy_the_rest: Callable[[], Awaitable[None]]) -> Moved:
        """`copy_the_rest` carries over what is kept outside the log, before the target can be used."""
        async with AsyncExitStack() as resources:
            # What lies after a dead worker's open transaction cannot be read until that is aborted.
            owners = [
                await resources.enter_async_context(aclosing(await self._source.fence(shard)))
                for shard in range(self._source.shards)
            ]
            await self._survey()
            shards = await self._shards_left(target)
            await self._copy(target, shards, copy_the_rest)
            moved = await self._count(shards)
            for shard in shards:
                await owners[shard].commit([Write(topics.OUTBOX, shard, codec.encode(self._retired(shard)))])
        return moved

    async def _require_no_workers(self) -> None:
        if workers := sorted({*(await self._source.owners()).values()}):
            raise UnavailableError(f"Workers are still running: {', '.join(workers)}. Stop every role first.")

    async def _survey(self) -> None:
        shards = range(self._source.shards)
        self._bounds = await self._source.bounds(
            [PLACE, *_places((*_COPIED, topics.COMMANDS, *topics.TIERS_MS), shards)]
        )
        waiting: Counter[str] = Counter()
        for shard in shards:
            saved = await last_checkpoint(self._source, self._reader, shard)
            if damaged := await damaged_topics(self._source, self._reader, shard, saved):
                raise WaybillError(
                    f"Records are missing from {', '.join(sorted(damaged))}. Start Waybill, which repairs what "
                    "it can and names what was lost, then stop it and try again. Nothing was moved."
                )
            if saved is None:
                await require_no_history(self._source, self._reader, shard)
            self._checkpoints[shard] = saved.checkpoint if saved else Checkpoint(at=0, lineage="unused")
            waiting += await self._open_work(shard)
        if waiting:
            listed = ", ".join(f"{count:,} {where}" for where, count in sorted(waiting.items()))
            raise WaybillError(
                f"Work is still open: {listed}. Run the workers until `waybill status` shows none, "
                "resuming any paused queue, then stop them and try again. Nothing was moved."
            )

    async def _open_work(self, shard: int) -> Counter[str]:
        waiting: Counter[str] = Counter()
        for topic in (topics.REQUESTS, topics.COMMANDS):
            place = Place(topic, shard)
            start = resume_from(self._checkpoints[shard].positions.get(topic), self._bounds[place]).offset
            async for records in scan(self._reader, place, start, self._bounds[place].end):
                waiting[f"unread in {topic}"] += len(records)
        partitions = [
            partition
            for partition in topics.work_topics(self._control.state.queues)
            if partition != topics.PARKED
        ]
        async for batch in kept_work(self._source, shard, partitions):
            waiting.update(
                f"in {each.pinned.queue}" for each in batch.members if each.timer != Timer.DEADLINE
            )
        return waiting

    async def _shards_left(self, target: Log) -> list[int]:
        """All of them, unless an earlier move to this target was interrupted in its last step."""
        left = [shard for shard, at in self._checkpoints.items() if not at.lineage.startswith(_RETIRED)]
        if not left:
            raise WaybillError("This log has already been moved. Run Waybill with the new settings.")
        await target.prepare(topics.everything(()))
        await Control(target).catch_up()
        async with aclosing(target.reader()) as reader:
            for shard in self._checkpoints.keys() - left:
                saved = await last_checkpoint(target, reader, shard)
                if not saved or saved.checkpoint.lineage != self._inherited(shard).lineage:
                    raise WaybillError("This log is partly moved elsewhere. Finish that move instead.")
        return left

    async def _copy(self, target: Log, shards: list[int], the_rest: Callable[[], Awaitable[None]]) -> None:
        places, outboxes = _places(_COPIED, shards), _places([topics.OUTBOX], shards)
        held = await self._compare(target, [*outboxes, *places, *_places([topics.COMMANDS], shards)])
        for place in places:
            await append_all(target, self._plan(place), skip=held[place].end)
        await target.prepare(topics.everything(self._control.state.queues))
        await append_all(target, self._entries())
        await self._copy_sender_keys(target)
        await the_rest()
        await self._compare(target, places)
        if await self._source.bounds(self._bounds) != self._bounds:
            raise WaybillError(
                "The log changed while it was being copied, so something still writes to it. Stop every "
                "role and every program that submits forms, and try again. The old log is still whole."
            )
        await target.trim({place: self._bounds[place].start for place in _places([topics.REQUESTS], shards)})
        for place in outboxes:
            await append_all(target, self._plan(place), skip=held[place].end)

    async def _copy_sender_keys(self, target: Log) -> None:
        """So that a program's retry still gets its first id. A second copy of one does no harm."""
        place = Place(topics.SENDER_KEYS, 0)
        if place.topic in await self._source.existing():
            await target.prepare([place.topic])
            records = records_in(self._reader, place, (await self._source.bounds([place]))[place])
            await append_all(target, (Write(*place, each.value, each.key) async for each in records))

    async def _compare(self, target: Log, places: list[Place]) -> dict[Place, Bounds]:
        bounds = await target.bounds(places)
        async with aclosing(target.reader()) as reader:
            for place in places:
                if not await begins(
                    records_in(reader, place, bounds[place]), bounds[place], self._plan(place)
                ):
                    raise WaybillError(
                        f"The target's {place.topic} topic holds records that are not from this move. "
                        "Choose a kafka.topic_prefix that has never been used. The old log is still whole."
                    )
        return bounds

    async def _plan(self, place: Place) -> AsyncIterator[Write]:
        """What the target's partition must hold, from offset 0."""
        if place.topic == topics.OUTBOX:
            yield Write(*place, codec.encode(self._inherited(place.shard)))
        elif place.topic == topics.PARKED:
            async for batch in kept_work(self._source, place.shard, [topics.PARKED]):
                yield Write(*place, codec.encode(batch))
        elif place.topic == topics.REQUESTS:
            async for write in self._at_the_same_offsets(place):
                yield write
        elif place.topic in _COPIED:
            if place.topic == topics.REPEATS:
                yield Write(*place, codec.encode(Sightings([], [], [], [])))
            async for record in records_in(self._reader, place, self._bounds[place]):
                yield Write(*place, record.value, None if place.topic in _STAMPED else record.key)

    async def _at_the_same_offsets(self, place: Place) -> AsyncIterator[Write]:
        """Events say where in `requests` their content is, so fillers stand in for all that is gone."""
        filler, offset = Write(*place, b""), 0
        async for record in records_in(self._reader, place, self._bounds[place]):
            for _ in range(offset, record.offset):
                yield filler
            yield Write(*place, record.value, record.key)
            offset = record.offset + 1
        for _ in range(offset, self._bounds[place].end):
            yield filler

    async def _entries(self) -> AsyncIterator[Write]:
        """Less what only the roles that wrote it could use."""
        async for record in records_in(self._reader, PLACE, self._bounds[PLACE]):
            with suppress(codec.UndecodableError):
                if not isinstance(codec.decode_entry(record.value), ShardStatus | Pace | ContentStored):
                    yield Write(*PLACE, record.value, record.key)

    def _inherited(self, shard: int) -> Checkpoint:
        """Every request is admitted, and each partition is read from its start."""
        last = self._checkpoints[shard]
        return Checkpoint(
            at=last.at,
            lineage=f"moved-{last.lineage.removeprefix(_RETIRED)}",
            positions={topics.REQUESTS: Position(self._bounds[Place(topics.REQUESTS, shard)].end)},
            rewound_ms=last.rewound_ms,
            usage=last.usage,
            suspects=last.suspects,
            timers_lost=True,  # so they are made again from the events
            unsure_before=last.unsure_before,
            receipts_day=last.receipts_day,
            receipts_sent=last.receipts_sent,
        )

    def _retired(self, shard: int) -> Checkpoint:
        """The old log gives up its parked work and its deadlines, which could otherwise be acted on in both."""
        last = self._checkpoints[shard]
        positions = last.positions | {
            topic: Position(self._bounds[Place(topic, shard)].end, passed=last.written.get(topic, 0))
            for topic in (topics.PARKED, *topics.TIERS_MS)
        }
        return replace(last, lineage=_RETIRED + last.lineage, positions=positions, filled_at=0)

    async def _count(self, shards: list[int]) -> Moved:
        requests = parked = 0
        for place in _places([topics.REQUESTS], shards):
            async for records in scan(self._reader, place, *self._bounds[place]):
                requests += len(codec.split_requests(records))
            async for batch in kept_work(self._source, place.shard, [topics.PARKED]):
                parked += len(batch.members)
        return Moved(len(shards), requests, parked)


def _places(names: Iterable[str], shards: Iterable[int]) -> list[Place]:
    return [Place(topic, shard) for topic in names for shard in shards]
