"""How long each queue has been waiting, read from Kafka alone."""

from contextlib import aclosing, suppress

from waybill.admin.site import Site
from waybill.domain.checkpoint import Position
from waybill.domain.content import Request
from waybill.domain.events import DeliveryRequested
from waybill.journal import scan
from waybill.ports import Place, Record
from waybill.schemas import codec, topics
from waybill.shard_state.checkpoints import last_checkpoint, resume_from
from waybill.shard_state.open_work import unread_part


async def oldest_waiting(site: Site) -> dict[str, int]:
    """When the oldest known delivery of each queue became ready. It reads only the head of each topic,
    so an older one may be further in."""
    oldest: dict[str, int] = {}
    now, partitions = (
        site.clock.now(),
        [topics.REQUESTS, *topics.work_topics(site.control.state.queues)],
    )
    partitions.remove(topics.PARKED)
    async with aclosing(site.log.reader()) as reader:
        for shard in range(site.log.shards):
            saved = await last_checkpoint(site.log, reader, shard)
            for place, bounds in (
                await site.log.bounds([Place(topic, shard) for topic in partitions])
            ).items():
                position = resume_from(saved.checkpoint.positions.get(place.topic) if saved else None, bounds)
                async for records in scan(reader, place, position.offset, bounds.end):
                    for event in (
                        event for record in records for event in _requested(place, record, position)
                    ):
                        if (ready_at := max(event.at, event.send_at)) <= now and not event.quarantined:
                            oldest[event.queue] = min(ready_at, oldest.get(event.queue, now))
                    if records:
                        break
    return oldest


def _requested(place: Place, record: Record, position: Position) -> list[DeliveryRequested]:
    with suppress(codec.UndecodableError):
        if place.topic == topics.REQUESTS:
            return [codec.decode(each.value, Request).event for each in codec.split_requests([record])]
        return [member.pinned for member in unread_part(record, position).members if not member.timer]
    return []
