"""The feed for other teams, which the admin role runs."""

from collections.abc import Awaitable, Callable
from functools import partial

from waybill.adapters.kafka import KafkaLog
from waybill.adapters.kafka.connection import external
from waybill.adapters.schema_registry import framing
from waybill.config.feed import FeedSettings
from waybill.consumers.feed.loop import Feed, Outlet
from waybill.domain.feed import FeedEvent
from waybill.schemas import codec, topics


def open_feed(
    settings: FeedSettings,
    log: KafkaLog,
    open_log: Callable[[], Awaitable[None]],
    report: Callable[[str], None],
) -> Feed:
    topic, layout = external(settings.topic), codec.current(FeedEvent)

    async def prepare() -> bytes:
        await open_log()
        await log.prepare([topics.FEED, topic])
        url = settings.schema_registry_url.get_secret_value()
        return await framing(url, f"{settings.topic}-value", layout.schema) if url else layout.header

    outlet = Outlet(topic, prepare, partial(log.transactor, "feed"), settings.start == "beginning")
    return Feed(log, outlet, report)
