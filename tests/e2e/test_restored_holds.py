"""A restore over a data folder keeps the legal holds that were placed after the backup."""

import asyncio
import shutil
from contextlib import asynccontextmanager

import pytest

from tests.e2e.test_content import days_pass, only
from tests.e2e.test_erasing import sent
from tests.stored.rig import embedded_pipeline
from tests.support.upkeep import run_json, site
from waybill.admin.deletion_checks import until_audit_is_current
from waybill.admin.legal_holds import holds
from waybill.admin.operations.erase import erase
from waybill.admin.operations.keep import keep
from waybill.admin.retention import delete_expired
from waybill.cli.wiring.admin import open_admin
from waybill.cli.wiring.backup import run_backup
from waybill.domain.submission import Submission
from waybill.upkeep.patience import patiently

pytestmark = pytest.mark.slow


@pytest.mark.timeout(500)
async def test_a_hold_after_the_backup_stops_retention_and_erasure_until_released(
    tmp_path, sandbox, monkeypatch
):
    folder, file = tmp_path / "site", tmp_path / "backup.zip"

    @asynccontextmanager
    async def running():
        async with embedded_pipeline(folder, sandbox) as pipeline:
            pipeline.configure(admin={"listen": "127.0.0.1:0"})
            await patiently(pipeline.writer.open, 120)
            async with open_admin(pipeline.writer.pinner) as admin:
                yield pipeline, admin.context
        for name in ("waybill.toml", "contact.html"):
            (folder / name).unlink()
        shutil.rmtree(folder / "templates")

    async with running() as (pipeline, context):
        await pipeline.start_worker()
        await pipeline.finished(*(ids := [await pipeline.submit() for _ in range(2)]))
        await asyncio.to_thread(run_backup, pipeline.settings, str(file))
        form = Submission({"category": "repair", "message": "after the backup", "email": "late@example.org"})
        ids.append((await pipeline.writer.accept("contact", form)).id)
        await sent(context, 3)
        await keep(context, only(*(held := ids[1:])), "lee", "a claim")
        await context.archiver.save()

    config = site(tmp_path / "settings")
    restored = await run_json(config, "restore", file, "--replace", WAYBILL_DATA_DIR=str(folder / ".waybill"))
    async with running() as (pipeline, context):
        await context.control_state()
        await patiently(lambda: until_audit_is_current(context), 120)
        days_pass(context, monkeypatch, 15)
        await delete_expired(context)
        assert (await context.content.read(ids)).keys() == set(held)
        assert {key: hold.note for key, hold in (await holds(context)).items()} == dict.fromkeys(
            held, "a claim"
        )
        receipt = await erase(context, "late@example.org", "lee", "request 17")
        assert (receipt.held, receipt.deliveries) == (ids[2:], [])
        assert (await context.content.read(held)).keys() == set(held)
        released = await keep(context, only(ids[2].lower()), "lee", "settled", release=True)
        assert released.deliveries == ids[2:]
        assert (await context.content.read(held)).keys() == (await holds(context)).keys() == {ids[1]}
    assert restored["held"] == sorted(held)
