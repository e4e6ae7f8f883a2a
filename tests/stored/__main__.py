"""Writes the fixture of the present format: `python -m tests.stored`. Those of released formats stay as they are."""

import asyncio
import json
import tempfile
import zipfile
from pathlib import Path

from tests.stored.rig import embedded_pipeline
from tests.support.sandbox import SandboxServer
from waybill.domain.control import FORMAT_VERSION, Pause
from waybill.sandbox import Fault


async def fill(pipeline, sandbox):
    pipeline.configure(queues={"accounting": {"max_attempts": 1}})
    sandbox.script(
        Fault(status=422, containing="is failed"),
        Fault(status=500, containing="is unknown"),
        Fault(status=429, retry_after=600, containing="is deferred"),
        Fault(status=503, retry_after=600, containing="is in doubt"),
        Fault("hang", seconds=600, containing="is in flight"),
    )
    await pipeline.start_worker()
    await pipeline.control.publish(
        [Pause(queue="leasing", since=pipeline.now(), actor="ops", note="fixture")]
    )
    ids = {}
    for state, step, options in [
        ("sent", "Sent", {"key": "ticket-1"}),
        ("failed", "Failed", {}),
        ("unknown", "Failed", {"category": "accounting"}),
        ("quarantined", "Quarantined", {"suspect": "honeypot"}),
        ("discarded", "Quarantined", {"suspect": "honeypot"}),
        ("deferred", "Deferred", {}),
        ("in doubt", "Deferred", {}),
    ]:
        ids[state] = await pipeline.submit(f"This one is {state}.", **options)
        await pipeline.first(ids[state], step)
    ids["paused"] = await pipeline.submit("This one is paused.", "leasing")
    await pipeline.command("discard", ids["discarded"])
    ids["in flight"] = await pipeline.submit("This one is in flight.")
    await pipeline.until(lambda: sandbox.requests[-1].key == ids["in flight"])
    await pipeline.kill_workers()
    ids["not admitted"] = await pipeline.submit("This one is not admitted.")
    return {"at": pipeline.now(), "ids": ids, "bodies": {r.key: r.body_hash for r in sandbox.requests}}


async def main(folder):
    with SandboxServer() as sandbox:
        async with embedded_pipeline(folder, sandbox) as pipeline:
            facts = await fill(pipeline, sandbox)
    with zipfile.ZipFile(
        Path(__file__).with_name(f"format-{FORMAT_VERSION}.zip"), "w", zipfile.ZIP_LZMA
    ) as archive:
        archive.writestr("facts.json", json.dumps(facts))
        for path in sorted((folder / ".waybill/kafka/data").rglob("*")):
            archive.write(path, path.relative_to(folder))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
