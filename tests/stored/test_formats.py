"""A data folder that each format's Waybill wrote must open, and its work must finish."""

import json
import zipfile
from pathlib import Path

import pytest

from tests.stored.killer import Killer, store_of
from tests.stored.rig import embedded_pipeline
from waybill.adapters.clock import SystemClock
from waybill.domain.control import FORMAT_VERSION, Pause


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.timeout(400)
async def test_a_stored_folder_opens_and_its_work_finishes_however_its_start_is_killed(
    version, tmp_path, sandbox, monkeypatch
):
    with zipfile.ZipFile(Path(__file__).with_name(f"format-{version}.zip")) as archive:
        archive.extractall(tmp_path)
    facts = json.loads((tmp_path / "facts.json").read_text())
    ids, real_now = facts["ids"], SystemClock.now
    shift = (
        facts["at"] + 15 * 60_000 - real_now(None)
    )  # past its delays, and within the provider's key memory
    monkeypatch.setattr(SystemClock, "now", lambda self: real_now(self) + shift)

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
