"""Packing pinned requests into records: a list for each shard, since Kafka's cost is by the record."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from waybill.ports import Write
from waybill.producers.pinning import Pinned
from waybill.schemas import codec, topics

_LIST_REQUESTS = 100
_LIST_BYTES = 512 * 1024


def request_writes(batch: Iterable[Pinned], shards: int) -> list[Write]:
    """Emergencies have lists of their own, so that a worker can admit them ahead of a backlog. The others
    keep their order."""
    urgent: dict[int, list[Pinned]] = defaultdict(list)
    others: dict[int, list[Pinned]] = defaultdict(list)
    for pinned in batch:
        (urgent if pinned.goes_first else others)[pinned.shard(shards)].append(pinned)
    first = [_list(members, shard, topics.EMERGENCIES_KEY) for members, shard in _lists_by_shard(urgent)]
    return first + [
        _list(members, shard) if members[1:] else members[0].write(shards)
        for members, shard in _lists_by_shard(others)
    ]


def _lists_by_shard(by_shard: Mapping[int, list[Pinned]]) -> list[tuple[list[Pinned], int]]:
    return [(part, shard) for shard, members in by_shard.items() for part in _lists(members)]


def _list(members: Sequence[Pinned], shard: int, key: bytes | None = None) -> Write:
    """A shard admits all of a record or none of it."""
    keys, requests = [pinned.key for pinned in members], [pinned.request for pinned in members]
    return Write(topics.REQUESTS, shard, codec.encode_requests(keys, requests), key)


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
