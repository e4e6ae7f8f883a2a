"""Backing up and restoring the embedded data."""

import json
import os
import shutil
import socket
import stat
import subprocess
import sys
from collections import Counter
from contextlib import aclosing, asynccontextmanager, closing
from itertools import count
from zipfile import ZipFile, ZipInfo

import pytest

from tests.support.pipeline import Pipeline
from tests.support.upkeep import run, run_json, site
from tests.support.waiting import wait_until
from waybill.adapters.files import FileStore
from waybill.adapters.kafka import KafkaLog
from waybill.adapters.ledger import SqliteLedger
from waybill.adapters.repeats import IndexFolder
from waybill.cli.wiring.backup import run_backup, run_restore
from waybill.config.load import load_settings
from waybill.config.values import split_listen
from waybill.domain.control import FORMAT_VERSION, Pause
from waybill.embedded.broker import Broker
from waybill.embedded.claims import claim_folder
from waybill.errors import WaybillError
from waybill.upkeep.archive import Archive
from waybill.upkeep.folder import only_backup
from waybill.upkeep.restore import restore

UPLOAD, SEGMENT = f"files/ab/{'ab' * 32}", f"content/cd/{'cd' * 32}"


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.suffix != ".lock"
    }


@pytest.mark.slow
async def test_what_was_sent_after_a_backup_is_not_sent_again_after_its_restore(tmp_path, sandbox):
    config, file, runs = site(tmp_path / "site"), tmp_path / "backup.zip", count()
    settings = load_settings(config)

    @asynccontextmanager
    async def running():
        with Broker(settings.data_dir):
            async with (
                aclosing(KafkaLog(settings.kafka, settings.data_dir)) as log,
                aclosing(Pipeline(tmp_path / f"run-{next(runs)}", settings.kafka, log, sandbox)) as pipeline,
            ):
                pipeline.configure(data_dir=settings.data_dir)
                await pipeline.start_worker()
                yield pipeline

    async def photo():
        yield b"a photo"

    pause = {"queue": "maintenance", "since": 1, "actor": "ops", "note": "test"}
    async with running() as pipeline:
        await pipeline.finished(settled := await pipeline.submit())
        await pipeline.control.publish([Pause(**pause)])
        await pipeline.stop_workers()
        upload = await FileStore(settings.files, settings.data_dir).put("tap.jpg", "", photo())
        waiting = await pipeline.submit(files=[upload])
        await pipeline.start_worker()
        await pipeline.until(lambda: len(pipeline.notices("DeliveryRequested")) == 2)
        await pipeline.stop_workers()
        unadmitted = await pipeline.submit(category="leasing")

    await run_json(config, "backup", file)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    async with running() as pipeline:
        await pipeline.control.publish([Pause(**pause, until=2, resumed=True)])
        await pipeline.finished(waiting, unadmitted)
    once = Counter([settled, waiting, unadmitted])
    assert sandbox.deliveries == once

    await FileStore(settings.files, settings.data_dir).delete(upload.sha256)
    await run_json(config, "restore", file, "--replace")
    assert not (settings.data_dir / "index").exists()
    sandbox.reset()  # as if its memory of keys had lapsed
    async with running() as pipeline:
        await pipeline.control.publish([Pause(**pause, until=2, resumed=True)])
        fresh = await pipeline.submit("after the restore")
        *parked, _, _ = await pipeline.finished(waiting, unadmitted, settled, fresh)
        assert [(step.reason, step.error_name) for step in parked] == [("outcome_unknown", "restored")] * 2
        assert sandbox.deliveries == {fresh: 1}
        assert await pipeline.command("mark_sent", unadmitted) == {}
        assert await pipeline.command("send_again", waiting) == {}
        await pipeline.first(waiting, "Sent")
    assert sandbox.deliveries == {fresh: 1, waiting: 1}
    assert sandbox.emails[-1].json["attachments"][0]["filename"] == "tap.jpg"


@pytest.fixture
def settings(tmp_path):
    """With a data folder that has the files of a real one, and no broker to read them."""
    settings = load_settings(site(tmp_path / "site"))
    for name in (
        *("kafka/data/waybill.control-0/0.log", "kafka/address.json", UPLOAD, "admin-token"),
        *(SEGMENT, "index/0/shard-0.sqlite", "clickhouse/store/rows"),
    ):
        (path := settings.data_dir / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name * 100)
    SqliteLedger(settings.data_dir / "imports/a.sqlite").close()
    return settings


@pytest.fixture
def file(settings, tmp_path):
    run_backup(settings, str(tmp_path / "backup.zip"))
    return tmp_path / "backup.zip"


def test_a_restored_upload_is_as_old_as_it_was(settings, tmp_path):
    upload, stored_at = settings.data_dir / UPLOAD, 1_700_000_001
    os.utime(upload, (stored_at, stored_at))
    run_backup(settings, str(tmp_path / "old.zip"))
    upload.unlink()
    with open(tmp_path / "old.zip", "rb") as old:
        restore(Archive(old, "old.zip"), settings.data_dir, "waybill.", lambda _: None, tmp_path / "aside")
    assert upload.stat().st_mtime == stored_at


def rewritten(file, *, add=None, drop="", **manifest):
    with ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist() if name != drop}
    about = json.loads(members["waybill-backup.json"])
    members["waybill-backup.json"] = json.dumps(about | {"files": about["files"] + bool(add)} | manifest)
    with ZipFile(file, "w") as archive:
        for name, data in (members | ({add: b"x"} if add else {})).items():
            archive.writestr(name, data)


def link():
    member = ZipInfo("files/ab/link")
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


def flip_a_bit(file):
    rewritten(file)
    file.write_bytes(file.read_bytes().replace(b"abfiles", b"abFiles", 1))


def test_a_backup_leaves_out_what_can_be_rebuilt_and_overwrites_nothing(settings, file):
    with ZipFile(file) as archive:
        assert sorted(archive.namelist()) == [
            *("admin-token", SEGMENT, UPLOAD, "imports/a.sqlite"),
            *("kafka/data/waybill.control-0/0.log", "waybill-backup.json"),
        ]
    with pytest.raises(WaybillError, match="already exists"):
        run_backup(settings, str(file))


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-40]), "damaged"),
        (flip_a_bit, "damaged"),
        (lambda file: rewritten(file, drop=UPLOAD), "missing"),
        (lambda file: rewritten(file, add="files/../../escaped"), "no backup does"),
        (lambda file: rewritten(file, add=str(file.with_name("escaped"))), "no backup does"),
        (lambda file: rewritten(file, add="kafka/server.properties"), "no backup does"),
        (lambda file: rewritten(file, add=link()), "no backup does"),
        (lambda file: rewritten(file, format=FORMAT_VERSION + 1), "newer"),
        (lambda file: rewritten(file, layout=2, at="soon"), "newer"),
        (lambda file: rewritten(file, topic_prefix="other."), "topic_prefix"),
        (lambda file: ZipFile(file, "w").close(), "not a Waybill backup"),
        (lambda file: file.unlink(), "No such file"),
    ],
)
def test_a_bad_archive_is_refused_and_changes_nothing(settings, file, tmp_path, spoil, complaint):
    spoil(file)
    before = contents(tmp_path)
    with pytest.raises(WaybillError, match=complaint):
        run_restore(settings, str(file), replace=True)
    assert contents(tmp_path) == before


def test_data_is_replaced_only_when_asked_and_never_under_a_running_worker(settings, file):
    with pytest.raises(WaybillError, match="--replace"):
        run_restore(settings, str(file), replace=False)
    with (
        closing(IndexFolder(settings.data_dir / "index")),
        pytest.raises(WaybillError, match="still running"),
    ):
        run_restore(settings, str(file), replace=True)


def test_a_restore_waits_for_up_to_stop_and_a_backup_for_another_to_end(settings, file):
    with claim_folder(settings.data_dir), pytest.raises(WaybillError, match="Stop `waybill up`"):
        run_restore(settings, str(file), replace=True)
    with only_backup(settings.data_dir), pytest.raises(WaybillError, match="Another backup"):
        run_backup(settings, str(file.with_name("another.zip")))


def test_only_the_oldest_of_its_own_backups_are_deleted_and_only_after_a_good_one(settings, tmp_path):
    old = [tmp_path / f"waybill-2026010{day}T033000Z.zip" for day in range(1, 9)]
    for path in (*old, other := tmp_path / "waybill-before-the-upgrade.zip"):
        path.touch()
    (broken := settings.data_dir / "imports/b.sqlite").write_text("not a database" * 100)
    with pytest.raises(WaybillError, match="imported rows"):
        run_backup(settings, str(tmp_path), keep=7)
    assert sorted(tmp_path.glob("*waybill-*")) == [*old, other]
    broken.unlink()
    made = run_backup(settings, str(tmp_path), keep=7)
    assert sorted(map(str, tmp_path.glob("*waybill-*"))) == [*map(str, old[2:]), made.file, str(other)]


def test_the_old_data_stays_in_place_until_the_backup_is_marked_and_is_then_kept_aside(settings, file):
    data_dir, log = settings.data_dir, "kafka/data/waybill.control-0/0.log"
    for name in (log, "admin-token"):
        (data_dir / name).write_text("later")
    (data_dir / "content/owner/ab").mkdir(parents=True)
    (data_dir / "content/owner/ab/claim").write_text("of the log that is replaced")
    before = contents(data_dir)

    def mark(staged):
        assert contents(data_dir).items() >= before.items()
        (staged / log).write_text("marked")

    with open(file, "rb") as opened:
        restore(Archive(opened, file.name), data_dir, "waybill.", mark, data_dir / "aside")
    after = contents(data_dir)
    assert (after[log], after[f"aside/{log}"], after["admin-token"]) == (b"marked", b"later", b"later")
    assert not any(name.startswith(("index", "clickhouse", "restoring", "content/owner")) for name in after)


def start_as_far_as_the_ports(settings):
    """`up` tidies its folder before it finds that it cannot listen."""
    with socket.create_server(split_listen(settings.intake.listen)):
        return run(settings.data_dir.parent / "waybill.toml", "up").stderr


@pytest.mark.parametrize(("command", "leftover"), [("backup", ".*.part"), ("restore", "restoring")])
def test_what_a_killed_command_left_is_removed_at_the_next_start(settings, tmp_path, command, leftover):
    with open(settings.data_dir / "kafka/data/waybill.control-0/1.log", "wb") as large:
        large.truncate(300_000_000)
    arguments = [command, file := tmp_path / "backup.zip", "--config", tmp_path / "site/waybill.toml"]
    if command == "restore":
        run_backup(settings, str(file))
        arguments.append("--replace")
    with subprocess.Popen([sys.executable, "-m", "waybill", *arguments]) as process:
        [left] = wait_until(lambda: list(tmp_path.rglob(leftover)), interval=0.005)
        process.kill()
    assert left.exists()
    assert "already in use" in start_as_far_as_the_ports(settings)
    assert not left.exists()


def test_a_restore_that_was_killed_between_two_logs_is_not_taken_for_an_empty_folder(settings):
    for folder in ("replaced-1", "restoring"):
        shutil.copytree(settings.data_dir / "kafka", settings.data_dir / folder / "kafka")
    shutil.rmtree(settings.data_dir / "kafka")
    assert "Run the same `waybill restore` again" in start_as_far_as_the_ports(settings)


def test_a_start_takes_what_is_in_the_folder_from_other_users_and_leaves_their_files(settings):
    (settings.data_dir / "notes.txt").touch()
    for path in settings.data_dir.iterdir():
        path.chmod(0o755)
    start_as_far_as_the_ports(settings)
    assert [path.name for path in settings.data_dir.iterdir() if path.stat().st_mode & 0o077] == ["notes.txt"]
