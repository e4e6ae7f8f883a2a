"""Parses a form, looks for hazards, and answers once it is on Kafka's disk."""

import asyncio
import ssl
import sys
from itertools import cycle
from pathlib import Path
from typing import Any

from msgspec import msgpack
from msgspec.structs import replace

from benchmarks.floor import TOPIC
from waybill import Submission
from waybill.adapters.clock import SystemClock
from waybill.adapters.kafka import KafkaLog
from waybill.adapters.server import serving
from waybill.cli.wiring.process import run_role
from waybill.cli.wiring.publishing import load_pinner
from waybill.config.taxonomy import routing_of
from waybill.domain.content import Content, Field, Request
from waybill.domain.ids import RANDOM_BYTES, new_id
from waybill.ports import Write
from waybill.producers.endpoint.bodies import urlencoded
from waybill.producers.gathering import Gatherer

_LIST_BYTES = 512 * 1024
_JSON = [("content-type", "application/json")]


async def serve(config: Path, port: str) -> None:
    pinner, clock = load_pinner(config), SystemClock()
    log = KafkaLog(pinner.settings.kafka, pinner.settings.data_dir)
    await log.prepare([TOPIC])
    detector = routing_of(pinner.settings, "contact").detector
    like = pinner.pin("contact", Submission({"category": "maintenance", "message": "A tap drips"}), 0)
    shards = cycle(range(log.shards))

    def request(fields: dict[str, str], hazard: str, now: int) -> Request:
        delivery_id = new_id(now, ssl.RAND_bytes(RANDOM_BYTES))
        event = replace(
            like.request.event, delivery_id=delivery_id, delivery_key=delivery_id, at=now, hazard=hazard
        )
        return Request(event, Content(fields=tuple(map(Field, fields, fields.values()))))

    async def accept_all(bodies: list[bytes]) -> list[str]:
        """All go to one partition, which is the least that Kafka can be asked to sync."""
        forms = [{name.decode(): value.decode() for name, value in urlencoded(body)} for body in bodies]
        verdicts, now = detector.judge_all([form["message"] for form in forms]), clock.now()
        requests = [request(form, verdict.kind, now) for form, verdict in zip(forms, verdicts, strict=True)]
        shard, most = next(shards), _LIST_BYTES // len(bodies[0])
        lists = [requests[start : start + most] for start in range(0, len(requests), most)]
        await log.append([Write(TOPIC, shard, msgpack.encode(each)) for each in lists])
        return [each.event.delivery_id for each in requests]

    arrivals = Gatherer(accept_all)

    async def app(_: Any, protocol: Any) -> None:
        delivery_id = await arrivals.add(await protocol.read())
        protocol.write_bytes(202, _JSON, f'{{"id":"{delivery_id}"}}'.encode())

    async with serving(app, f"127.0.0.1:{port}", "the port", interface="rsgi"):
        await asyncio.Event().wait()


if __name__ == "__main__":
    run_role(lambda: serve(Path(sys.argv[1]), sys.argv[2]))
