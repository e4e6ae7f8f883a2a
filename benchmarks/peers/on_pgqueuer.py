"""The job on PgQueuer. `app` is the intake; running the module is one worker."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg
import msgspec
import uvloop
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Job, Queries, QueueManager
from starlette.applications import Starlette

from benchmarks.forms import Fields
from benchmarks.peers.job import form_route, send_email

TASKS = 800
DEQUEUE_BATCH = 200
INTAKE_CONNECTIONS = 4


async def _keep_session(_: object) -> None:
    """Spares the pool a round trip to reset each connection that it takes back."""


@asynccontextmanager
async def _lifespan(app: Starlette) -> AsyncIterator[None]:
    async with asyncpg.create_pool(
        os.environ["PEER_STORE_URL"],
        min_size=INTAKE_CONNECTIONS,
        max_size=INTAKE_CONNECTIONS,
        reset=_keep_session,
    ) as pool:
        app.state.queries = Queries(AsyncpgPoolDriver(pool))
        yield


async def _enqueue(delivery_id: str, queue: str, fields: Fields) -> None:
    await app.state.queries.enqueue("email", msgspec.json.encode([delivery_id, queue, fields]))


app = Starlette(routes=[form_route(_enqueue)], lifespan=_lifespan)


async def work() -> None:
    jobs = QueueManager(Queries(AsyncpgDriver(await asyncpg.connect(os.environ["PEER_STORE_URL"]))))

    @jobs.entrypoint("email")
    async def email(job: Job) -> None:
        await send_email(*msgspec.json.decode(job.payload or b""))

    await jobs.run(batch_size=DEQUEUE_BATCH, max_concurrent_tasks=TASKS)


if __name__ == "__main__":
    uvloop.run(work())
