"""`waybill drill`, on the real broker."""

import asyncio
import time
from contextlib import aclosing

import pytest
import structlog
from msgspec.structs import replace

from tests.support.upkeep import run_json, site
from tests.support.waiting import eventually
from waybill.adapters.kafka import KafkaLog
from waybill.adapters.kafka.cluster import KafkaCluster
from waybill.cli.wiring.drill import run_drill
from waybill.config.load import load_settings
from waybill.consumers.shard.queues import PartitionQueues
from waybill.domain.work import DeliveryBatch
from waybill.errors import SettingsError, UnavailableError
from waybill.producers.request_writer import RequestWriter
from waybill.sandbox.ledger import Ledger
from waybill.upkeep import drill, verdicts

pytestmark = pytest.mark.slow


async def test_each_kind_of_429_is_waited_out_and_no_provider_or_topic_is_touched(
    tmp_path, kafka_settings, log, sandbox
):
    abandoned, running = (f"drill-{int(time.time()) - age}-0123abcd.events" for age in (7_200, 0))
    await log.prepare(["events", abandoned, running])
    (fixture := tmp_path / "forms.csv").write_text(
        "category,message\n" + "".join(f"{each},Hello\n" for each in ("repair", "rent", "parking") * 2)
    )
    config = site(tmp_path / "site", kafka_settings)
    report = await run_json(config, "drill", "--fixture", fixture, WAYBILL_PROVIDERS__MAIN__URL=sandbox.url)

    forms = report["forms"]
    assert [form["throttle"] for form in forms] == [
        "seconds",
        "date",
        "malformed",
        "none",
        "above the cap",
        "",
    ]
    assert [form["queue"] for form in forms] == ["maintenance", "accounting", "review"] * 2
    assert all(form["accepted"] == 1 and not form["breaches"] for form in forms)
    assert all(form["waited_ms"] >= form["delay_ms"] > 0 for form in forms[:5])
    assert sandbox.requests == []
    assert not (config.parent / ".waybill").exists()
    async with aclosing(KafkaCluster(kafka_settings, tmp_path)) as cluster:

        async def only_these_are_left():
            return (await cluster.existing()).keys() == {"events", running}

        await eventually(only_these_are_left)


def test_a_worker_that_does_not_wait_and_an_email_accepted_twice_are_breaches(
    tmp_path, kafka_settings, monkeypatch, request
):
    place, accept = PartitionQueues.place, Ledger.accept

    def at_once(partitions, batch):
        place(
            partitions, DeliveryBatch(tuple(replace(member, next_attempt_at=0) for member in batch.members))
        )

    monkeypatch.setattr(PartitionQueues, "place", at_once)
    monkeypatch.setattr("waybill.domain.pacing._LONGEST_STOP_MS", 1)
    monkeypatch.setattr(Ledger, "accept", lambda *arguments: (accept(*arguments), accept(*arguments)))
    monkeypatch.setattr(drill, "THROTTLES", verdicts.THROTTLES[1:2])
    request.addfinalizer(structlog.reset_defaults)
    twice, early = run_drill(load_settings(site(tmp_path, kafka_settings)), None, None)[0].breaches
    assert twice == "The sandbox accepted it 2 times."
    assert "before its next_attempt_at" in early


def test_a_cluster_that_is_slow_to_start_and_loses_a_reply_causes_no_breach(
    tmp_path, kafka_settings, monkeypatch, request
):
    calls = []

    def with_first_reply_lost(owner, name):
        real = getattr(owner, name)

        async def call(*arguments):
            await real(*arguments)
            calls.append(name)
            if calls.count(name) == 1:
                raise UnavailableError("Kafka did not answer.")

        monkeypatch.setattr(owner, name, call)

    async def late(*arguments, join=KafkaLog.join):
        await asyncio.sleep(1)
        calls.append("join")
        return await join(*arguments)

    with_first_reply_lost(KafkaLog, "prepare")
    with_first_reply_lost(RequestWriter, "append")
    monkeypatch.setattr(KafkaLog, "join", late)
    monkeypatch.setattr(drill, "THROTTLES", verdicts.THROTTLES[3:4])
    request.addfinalizer(structlog.reset_defaults)
    results = run_drill(load_settings(site(tmp_path, kafka_settings)), None, None)
    assert {(verdict.accepted, *verdict.breaches) for verdict in results} == {(1,)}
    assert calls.index("join") < calls.index("append")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{"message": "Hello"}\n{"message": \n', "line 2"),
        ('{"message": "Hello", "_gotcha": "x"}\n', "quarantined"),
        ("category,message\n", "between 1 and"),
    ],
)
def test_a_fixture_that_cannot_be_played_is_refused(tmp_path, text, complaint):
    (fixture := tmp_path / "forms").write_text(text)
    with pytest.raises(SettingsError, match=complaint):
        run_drill(load_settings(site(tmp_path)), None, fixture)
