"""The feed on a broker that enforces ACLs."""

import asyncio
from contextlib import aclosing, closing

import pytest
from kafka import KafkaAdminClient

from tests.e2e.test_rights import RIGHTS, Rights, said
from tests.support.clickhouse_trail import Trail
from tests.support.cluster import Cluster
from tests.support.waiting import eventually
from waybill.adapters.kafka import KafkaLog
from waybill.adapters.kafka.connection import external
from waybill.cli.wiring.feed import open_feed
from waybill.config.feed import FeedSettings
from waybill.control import Control
from waybill.domain.feed import FeedEvent, feed_event
from waybill.journal import record_events, scan
from waybill.ports import Place
from waybill.schemas import codec
from waybill.upkeep.patience import patiently

pytestmark = pytest.mark.slow


async def test_each_right_that_the_feed_lacks_is_named_and_nothing_is_lost_or_doubled_meanwhile(tmp_path):
    trail, faults, place = Trail().attempted(5).sent(9), [""], Place(external("reports"), 0)
    with (
        Cluster(tmp_path, 1, tls=False, mechanism="PLAIN", guest="forms") as cluster,
        closing(KafkaAdminClient(**cluster.client_options())) as admin,
    ):
        own, outside = Rights(cluster, admin, "waybill."), Rights(cluster, admin, "reports")
        own.grant(*RIGHTS)
        async with aclosing(KafkaLog(own.settings, tmp_path)) as log:
            await patiently(Control(log).open)
            await patiently(lambda: record_events(log, trail.events))
            feed = open_feed(FeedSettings(topic="reports"), log, Control(log).open, faults.append)
            running = asyncio.create_task(feed.run())
            try:
                for right in ("Describe", "Create", "Write"):
                    await eventually(lambda right=right: f"{said('Topic', right)} reports" in faults[-1])
                    outside.grant(("Topic", right), *[("Topic", "Read")] * (right == "Write"))
                await eventually(lambda: not faults[-1])
            finally:
                running.cancel()
                await asyncio.wait([running])
            async with aclosing(log.reader()) as reader:

                async def read():
                    bounds = (await log.bounds([place]))[place]
                    return [r.value async for records in scan(reader, place, *bounds) for r in records]

                values = await eventually(lambda: patiently(read))
    assert [codec.decode(value, FeedEvent) for value in values] == [*map(feed_event, trail.events)]
