"""The job on Taskiq over Redis streams. `app` is the intake; `taskiq worker` runs `broker`."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec
from starlette.applications import Starlette
from taskiq.abc.serializer import TaskiqSerializer
from taskiq_redis import RedisStreamBroker

from benchmarks.peers.job import form_route, send_email


class _Serializer(TaskiqSerializer):
    def dumpb(self, value: object) -> bytes:
        return msgspec.json.encode(value)

    def loadb(self, value: bytes) -> object:
        return msgspec.json.decode(value)


# From id 0, so that workers see what was accepted before they started.
broker = RedisStreamBroker(
    os.environ["PEER_STORE_URL"],
    consumer_id="0",
    xread_count=400,
    socket_timeout=None,
).with_serializer(_Serializer())
email = broker.register_task(send_email, task_name="email")


@asynccontextmanager
async def _lifespan(_: Starlette) -> AsyncIterator[None]:
    await broker.startup()
    yield
    await broker.shutdown()


app = Starlette(routes=[form_route(email.kiq)], lifespan=_lifespan)
