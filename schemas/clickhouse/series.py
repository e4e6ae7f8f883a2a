"""The key under which each notice is kept, so that `why` can fetch just those that bear on a delivery."""

from waybill.domain.events import (
    Blocked,
    CommandApplied,
    Held,
    HoldLifted,
    Notice,
    Paused,
    Resumed,
    ShardTaken,
)


def pauses(queue: str) -> str:
    return f"pauses/{queue}"


def holds(provider: str) -> str:
    return f"holds/{provider}"


def takeovers(shard: int) -> str:
    return f"takeovers/{shard}"


def blocks(shard: int, queue: str) -> str:
    return f"blocks/{shard}/{queue}"


def results(command_id: str) -> str:
    return f"results/{command_id}"


def series_of(notice: Notice) -> str:
    match notice:
        case Paused() | Resumed():
            return pauses(notice.queue)
        case Held() | HoldLifted():
            return holds(notice.provider)
        case ShardTaken():
            return takeovers(notice.shard)
        case Blocked():
            return blocks(notice.shard, notice.queue)
        case CommandApplied():
            return results(notice.command_id)
        case _:
            return type(notice).__name__
