"""Two installations that are given one place for their content."""

from contextlib import aclosing, suppress

import pytest

from tests.e2e.test_content import days_pass
from tests.e2e.test_erasing import ANN, post, sent, stored
from tests.stored.killer import store_of
from tests.support.pipeline import Pipeline
from tests.support.starter import own_topics
from waybill.adapters.kafka import KafkaLog
from waybill.admin.deletion_checks import until_audit_is_current
from waybill.admin.file_deletion import delete_unnamed_files
from waybill.admin.operations.erase import erase
from waybill.admin.retention import delete_expired
from waybill.cli.wiring.admin import open_admin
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
