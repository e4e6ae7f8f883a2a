"""Packing pinned requests into records: a list for each shard, since Kafka's cost is by the record."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from waybill.domain.content import Urgent
from waybill.ports import Write
from waybill.producers.pinning import Pinned
from waybill.schemas import codec, topics

_LIST_REQUESTS = 100
_LIST_BYTES = 512 * 1024


def request_writes(batch: Iterable[Pinned], shards: int) -> list[Write]:
    """An emergency is alone in its record, so that a worker can admit it ahead of a backlog. The others
    keep their order."""
    by_shard: dict[int, list[Pinned]] = defaultdict(list)
    writes, signals = [], []
    for pinned in batch:
        if pinned.goes_first:
            writes.append(pinned.write(shards))
            signals.append(_signal(pinned, writes[-1].shard))
        else:
            by_shard[pinned.shard(shards)].append(pinned)
    writes += [_record(part, shard) for shard, members in by_shard.items() for part in _lists(members)]
    return writes + signals


def _record(members: Sequence[Pinned], shard: int) -> Write:
    """A shard admits all of a record or none of it."""
    if len(members) == 1:
        return Write(topics.REQUESTS, shard, members[0].value, members[0].key)
    keys, requests = [pinned.key for pinned in members], [pinned.request for pinned in members]
    return Write(topics.REQUESTS, shard, codec.encode_requests(keys, requests))


def _lists(members: list[Pinned]) -> Iterator[list[Pinned]]:
    part: list[Pinned] = []
    room = _LIST_BYTES
    for pinned in members:
        if part and (pinned.size > room or len(part) == _LIST_REQUESTS):
            yield part
            part, room = [], _LIST_BYTES
        part.append(pinned)
        room -= pinned.size
    yield part


def _signal(pinned: Pinned, shard: int) -> Write:
    event = pinned.request.event
    return Write(topics.URGENT, shard, codec.encode(Urgent(event.delivery_id, event.at)))
