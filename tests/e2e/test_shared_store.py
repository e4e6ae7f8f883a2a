"""Two installations that are given one place for their content."""

import asyncio
from contextlib import aclosing, suppress

import httpx
import pytest

from tests.contract.test_files import s3 as s3
from tests.e2e.test_content import days_pass
from tests.e2e.test_erasing import ANN, post, sent, stored
from tests.stored.killer import store_of
from tests.support.pipeline import Pipeline
from tests.support.starter import own_topics
from tests.support.waiting import eventually
from waybill import AsyncPublisher, Upload
from waybill.adapters.files import FileStore
from waybill.adapters.kafka import KafkaLog
from waybill.adapters.uploads import ownership_of
from waybill.admin.deletion_checks import until_audit_is_current
from waybill.admin.file_deletion import delete_unnamed_files
from waybill.admin.operations.erase import erase
from waybill.admin.retention import delete_expired
from waybill.cli.wiring.admin import open_admin
from waybill.cli.wiring.backup import run_mark_restored
from waybill.cli.wiring.intake import open_intake
from waybill.errors import UnavailableError
from waybill.upkeep.patience import patiently


async def test_the_second_is_refused_the_store_deletes_nothing_in_it_and_still_sends_its_mail(
    pipeline, broker, sandbox, tmp_path, monkeypatch
):
    pipeline.configure(admin={"listen": "127.0.0.1:0"}, content_retention="2190d")
    async with open_admin(pipeline.writer.pinner) as admin:
        await pipeline.start_worker()
        hers = await post(pipeline, ANN)
        on_its_way = await stored(admin.context)
        await sent(admin.context, 1)
        await admin.context.archiver.save()
    await pipeline.stop_workers()

    kafka = own_topics(broker)
    async with (
        aclosing(KafkaLog(kafka, tmp_path)) as log,
        aclosing(Pipeline(tmp_path / "second", kafka, log, sandbox)) as second,
    ):
        second.configure(admin={"listen": "127.0.0.1:0"})
        second.settings.data_dir.mkdir(exist_ok=True)
        for area in ("content", "files"):
            (second.settings.data_dir / area).symlink_to(pipeline.settings.data_dir / area)
        await second.start_worker()
        async with open_admin(second.writer.pinner) as admin:
            context = admin.context
            await second.finished(await second.submit())
            await patiently(lambda: until_audit_is_current(context))
            days_pass(context, monkeypatch, 15)
            for job in (delete_expired, delete_unnamed_files, lambda c: erase(c, ANN, "ops", "asked")):
                with suppress(UnavailableError):
                    await job(context)
            assert (await store_of(pipeline).read([hers])).keys() == {hers}
            assert await context.files.read(on_its_way.sha256)
            with pytest.raises(UnavailableError, match=r"another installation.*files\.url"):
                await context.archiver.save()
            assert not (await second.control_state()).content_stored  # so Kafka keeps its forms


async def test_only_the_owner_puts_uploads_in_the_store(pipeline, context, broker, sandbox, tmp_path):
    form, settings = {"category": "repair", "message": "The tap drips"}, pipeline.settings
    await patiently(context.content.refresh)

    async def by_the_library(site, data):
        async with AsyncPublisher(site.writer.pinner) as publisher:
            await publisher.submit("contact", form, files=[Upload("tap.txt", data)])

    async def by_intake(site, data):
        site.configure(intake={"listen": "127.0.0.1:0"})
        async with open_intake(site.writer.pinner) as intake, httpx.AsyncClient(trust_env=False) as http:
            url = f"http://127.0.0.1:{intake.port}"

            async def is_ready():
                return (await http.get(f"{url}/readyz")).is_success

            await eventually(is_ready, timeout=60)
            reply = await http.post(
                f"{url}/forms/contact", data=form, files={"f": ("a.txt", data)}, timeout=60
            )
            return reply.is_success

    kafka = own_topics(broker)
    async with (
        aclosing(KafkaLog(kafka, tmp_path)) as log,
        aclosing(Pipeline(tmp_path / "second", kafka, log, sandbox)) as second,
    ):
        second.configure(data_dir=settings.data_dir)
        assert not await by_intake(second, b"the second's")
        with pytest.raises(UnavailableError, match="another installation"):
            await by_the_library(second, b"the second's")
    assert await by_intake(pipeline, b"posted")
    await by_the_library(pipeline, b"submitted")
    files = FileStore(settings.files, settings.data_dir)
    assert {await files.read(name) for name in await files.names()} == {b"posted", b"submitted"}


async def test_a_restored_cluster_is_marked_and_gets_the_bucket_only_when_told_to_take_it(pipeline, s3):
    async with httpx.AsyncClient(trust_env=False) as http:
        (await http.put(f"{s3}/live")).raise_for_status()
    keys = {"access_key_id": "test", "secret_access_key": "test", "region": "us-east-1"}
    pipeline.configure(files={"url": "s3://live/uploads", "endpoint": s3, **keys})
    await patiently(pipeline.writer.open)
    live, ownership = pipeline.writer.control_state, ownership_of(pipeline.settings)
    await ownership.claim(live)

    with pytest.raises(UnavailableError, match=r"marked as restored.*--take-over"):
        await asyncio.to_thread(run_mark_restored, pipeline.settings)
    with pytest.raises(UnavailableError, match="was backed up"):
        await ownership.claim(await pipeline.control_state())
    await ownership.claim(live)

    await asyncio.to_thread(run_mark_restored, pipeline.settings, take_over=True)
    await ownership.claim(await pipeline.control_state())
    with pytest.raises(UnavailableError, match="taken over"):
        await ownership.claim(live)
