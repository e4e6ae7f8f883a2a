"""A data folder that each format's Waybill wrote must open, and its work must finish."""

import json
import zipfile
from pathlib import Path

import pytest

from tests.stored.killer import Killer, store_of
from tests.stored.rig import embedded_pipeline
from tests.support.disk_search import unpacked
from waybill.adapters.clock import SystemClock
from waybill.adapters.files import FileStore
from waybill.admin.retention import delete_erased, delete_expired
from waybill.cli.wiring.admin import open_admin
from waybill.domain.control import FORMAT_VERSION, Pause
from waybill.domain.events import Erased
from waybill.journal import event_writes
from waybill.schemas import topics
from waybill.upkeep.patience import patiently

pytestmark = pytest.mark.slow


def unpack(version, folder, monkeypatch, later_ms):
    """Gives its facts, and sets the clock to that long after it was written."""
    with zipfile.ZipFile(Path(__file__).with_name(f"format-{version}.zip")) as archive:
        archive.extractall(folder)
    facts, real_now = json.loads((folder / "facts.json").read_text()), SystemClock.now
    shift = facts["at"] + later_ms - real_now(None)
    monkeypatch.setattr(SystemClock, "now", lambda self: real_now(self) + shift)
    return facts


async def test_no_erased_or_expired_form_of_format_1_is_ever_written_to_the_store(
    tmp_path, sandbox, monkeypatch
):
    ids, written, write = unpack(1, tmp_path, monkeypatch, 15 * 86_400_000)["ids"], [], FileStore.write

    async def noting(store, data):
        written.append(unpacked(data).lower())
        return await write(store, data)

    monkeypatch.setattr(FileStore, "write", noting)
    async with embedded_pipeline(tmp_path, sandbox) as pipeline:
        await patiently(lambda: pipeline.log.prepare([topics.EVENTS]), 120)
        erased = Erased(
            delivery_id=ids["failed"], ref="request", at=pipeline.now(), actor="ops", note="asked"
        )
        await pipeline.log.append(event_writes([erased], 0))
        pipeline.configure(admin={"listen": "127.0.0.1:0"})
        async with open_admin(pipeline.writer.pinner) as admin:
            await patiently(admin.context.control_state, 120)
            await patiently(admin.context.archiver.save, 120)
            carried = {state for state in ids if f"this one is {state}.".encode() in b"".join(written)}
            assert ids.keys() - carried == {"failed", "sent", "discarded"}
            await delete_erased(admin.context)
            await delete_expired(admin.context)
    assert (await store_of(pipeline).read(ids.values())).keys() == {ids[state] for state in carried}


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
async def test_a_stored_folder_opens_and_its_work_finishes_however_its_start_is_killed(
    version, tmp_path, sandbox, monkeypatch
):
    facts = unpack(version, tmp_path, monkeypatch, 15 * 60_000)  # past its delays, within the key memory
    ids = facts["ids"]

    async with embedded_pipeline(tmp_path, sandbox) as pipeline:
        with monkeypatch.context() as patch:
            killed_after = await Killer(patch).start_until_it_survives(pipeline)
        if version < FORMAT_VERSION:
            assert killed_after >= {
                ("append", b"Format/"),
                ("commit", 0),
                ("commit", 1),
                ("write", "segment"),
            }
        kept = await store_of(pipeline).read(ids.values())
        assert {state: kept[each].content.fields[-1].value for state, each in ids.items()} == {
            state: f"This one is {state}." for state in ids
        }
        assert max(each.event.at for each in kept.values()) <= facts["at"]  # from which it expires
        assert (await pipeline.control_state()).format == FORMAT_VERSION

        await pipeline.start_worker()
        going = [ids[state] for state in ("deferred", "in doubt", "in flight", "not admitted")]
        await pipeline.finished(*going)
        repeat = await pipeline.submit("This one is sent.", key="ticket-1")
        await pipeline.until(
            lambda: [(e.delivery_id, e.ref) for e in pipeline.notices("Duplicate")] == [(ids["sent"], repeat)]
        )
        assert sorted(sandbox.deliveries.elements()) == sorted(going)

        await pipeline.control.publish(
            [Pause(queue="leasing", since=1, actor="ops", note="", until=2, resumed=True)]
        )
        assert await pipeline.command("replay", ids["failed"], ids["quarantined"], ids["discarded"]) == {
            ids["discarded"]: "settled"
        }
        await pipeline.command("send_again", ids["unknown"])
        rest = [ids[state] for state in ("paused", "failed", "quarantined", "unknown")]
        await pipeline.until(lambda: all(pipeline.steps(each, "Sent") for each in rest))

    assert sorted(sandbox.deliveries.elements()) == sorted(going + rest)
    bodies = {request.key: request.body_hash for request in sandbox.requests}
    assert all(bodies[ids[state]] == facts["bodies"][ids[state]] for state in ("in doubt", "in flight"))
