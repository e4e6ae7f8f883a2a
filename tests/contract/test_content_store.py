"""One contract for the content store on a folder, on a bucket, and on the simulation's files."""

import asyncio
import os
from contextlib import suppress
from random import Random
from types import SimpleNamespace
from unittest.mock import AsyncMock
from uuid import uuid4

import httpx
import pytest

from tests.contract.test_files import s3 as s3
from tests.simulation.content import MemoryBlobs, Shelf
from tests.simulation.loop import Process
from tests.support.disk_search import unpacked
from waybill.adapters.files import FileStore
from waybill.cli.wiring.worker import recall_shared
from waybill.config.intake import FileSettings
from waybill.config.kafka import KafkaSettings
from waybill.content.ownership import OwnedBlobs, Ownership
from waybill.content.segment import StoredForm
from waybill.content.store import ContentStore, copy_segments
from waybill.content.words import Query
from waybill.domain.content import Content, Field, File, Request
from waybill.domain.control import ControlState, Restored, SigningKey
from waybill.domain.events import DeliveryRequested
from waybill.errors import UnavailableError
from waybill.schemas import codec

_PINNED = dict.fromkeys(
    ("form", "queue", "owner", "rule", "settings_revision", "template_revision", "delivery_key"), "x"
)


def place(request):
    if request.param == "folder":
        return FileSettings()
    endpoint, bucket = request.getfixturevalue("s3"), uuid4().hex
    httpx.put(f"{endpoint}/{bucket}", trust_env=False).raise_for_status()
    keys = {"access_key_id": "test", "secret_access_key": "test", "region": "us-east-1"}
    return FileSettings(url=f"s3://{bucket}/uploads", endpoint=endpoint, **keys)


@pytest.fixture(params=["folder", "bucket", "simulated"])
def blobs(request, tmp_path):
    if request.param == "simulated":
        return MemoryBlobs(Shelf(Random(0)), Process("admin"))
    return FileStore(place(request), tmp_path, area="content")


@pytest.fixture(params=["folder", "bucket"])
def store_for(request, tmp_path):
    """Gives the one store, as a log with those signing keys sees it."""
    settings = place(request)

    def store(*keys, restored_at=0, home="here", cluster=""):
        log = ControlState()
        for entry in (Restored(restored_at), *(SigningKey(name, b"secret") for name in keys)):
            log.apply(entry)
        blobs, claims = (FileStore(settings, tmp_path, area=area) for area in ("content", "content/owner"))
        site = SimpleNamespace(
            kafka=KafkaSettings(bootstrap_servers=cluster), files=settings, data_dir=tmp_path / home
        )
        return ContentStore(OwnedBlobs(blobs, Ownership(claims, site), AsyncMock(return_value=log)))

    return store


def form(key, text="", *files, reference=""):
    event = DeliveryRequested(delivery_id=key, at=1, recipients=(), reference=reference, **_PINNED)
    uploads = tuple(File("f", "", 1, sha256) for sha256 in files)
    request = Request(event, Content(fields=(Field("message", text or f"words of {key}"),), files=uploads))
    return StoredForm.of(0, request, codec.encode(request))


async def holding(blobs, *segments):
    store = ContentStore(blobs)
    for forms in segments:
        for each in forms:
            store.add(each)
        await store.flush()
    return store


async def every_byte(blobs):
    return b"".join([unpacked(await blobs.read(name)) for name in await blobs.names()])


async def test_a_form_can_be_read_at_once_and_by_another_process_after_a_flush(blobs):
    store, other = ContentStore(blobs), ContentStore(blobs)
    store.add(form("a"))
    assert (await store.read(["a", "b"])).keys() == await store.search(Query("words")) == {"a"}
    assert await other.recall("a") is None
    await store.flush()
    assert (await other.recall("a")).content.fields[0].value == "words of a"


async def test_deleting_leaves_no_byte_of_a_form_and_all_of_its_neighbours(blobs):
    store = await holding(blobs, [form("a"), form("b", "zq7marker")], [form("b", "zq7marker")], [form("c")])
    store.add(form("d", "zq7marker"))
    assert b"zq7marker" in await every_byte(blobs)
    await store.delete({"b", "d"})
    await store.flush()
    assert b"zq7marker" not in await every_byte(blobs)
    for reader in (store, ContentStore(blobs)):
        assert (await reader.read("abcd")).keys() == {"a", "c"}


async def test_a_reader_follows_a_segment_that_another_process_has_rewritten(blobs):
    writer, reader = await holding(blobs, [form("a"), form("b")]), ContentStore(blobs)
    await reader.refresh()
    await writer.delete({"a"})
    assert await reader.search(Query("words")) == {"b"}


async def test_two_processes_that_rewrite_one_segment_lose_nothing_else(blobs):
    one, other = await holding(blobs, [form("a"), form("b"), form("c")]), ContentStore(blobs)
    await other.refresh()
    await asyncio.gather(one.delete({"a"}), other.delete({"b"}))
    await ContentStore(blobs).delete({"a", "b"})
    assert await ContentStore(blobs).search(Query("words")) == {"c"}


async def test_small_segments_become_one_with_each_form_once(blobs):
    store = await holding(blobs, *([form(key)] for key in "abcdefgha"))
    await store.compact()
    assert len(await blobs.names()) == 1
    assert [entry.id for entry in await ContentStore(blobs).entries_of(set("abcdefgh"))] == list("abcdefgh")


async def test_a_backup_has_every_form_though_segments_are_rewritten_under_it(blobs, tmp_path):
    store = await holding(blobs, *([form(key), form(key.upper())] for key in "abc"))
    copy = FileStore(FileSettings(), tmp_path / "copy", area="content")
    async for _, data in copy_segments(blobs):
        await copy.write(data)
        await store.delete(set("ABC"))
    assert (await ContentStore(copy).read("abc")).keys() == set("abc")


async def test_a_file_is_in_use_until_the_last_form_that_names_it(blobs):
    store = await holding(blobs, [form("a", "", "own", "shared")], [form("b", "", "shared")])
    assert await store.files_in_use({"own", "shared", "stray"}) == {"own", "shared"}
    assert await store.files_in_use({"own", "shared"}, but_for={"a"}) == {"shared"}


async def test_part_of_a_reference_or_an_id_finds_its_form_and_a_short_word_does_not(tmp_path):
    key = "01JGQ4B7K3MZX0V5T8RWNC2PDA"
    store = await holding(FileStore(FileSettings(), tmp_path), [form(key, "hello", reference="7KTAPS19")])
    for typed, expected in {
        "7kta-ps": {key},
        "nc2pda": {key},
        "psl9": {key},
        "4b": set(),
        "taps": set(),
    }.items():
        assert await store.search(Query(typed)) == expected, typed
    assert await store.search(Query("taps", short_reference=True)) == {key}


@pytest.mark.parametrize("newest_first", [False, True])
async def test_a_search_gives_each_match_once_and_in_order_though_segments_overlap(newest_first):
    keys = [f"{number:03}" for number in range(60)]
    segments = [[form(key), form(keys[number * 7 % 60])] for number, key in enumerate(keys)]
    store = await holding(MemoryBlobs(Shelf(Random(0)), Process("admin")), *segments)
    pages = [ids async for ids in store.search_in_order(Query("words"), newest_first=newest_first)]
    assert len(pages) > 1 and [key for ids in pages for key in ids] == sorted(keys, reverse=newest_first)


async def test_a_damaged_segment_is_named_and_never_read_as_empty(tmp_path):
    blobs = FileStore(FileSettings(), tmp_path, area="content")
    await holding(blobs, [form("a")])
    (name,) = await blobs.names()
    path = tmp_path / "content" / name[:2] / name
    for size in (path.stat().st_size - 5, 10, 0):
        os.truncate(path, size)
        with pytest.raises(UnavailableError, match=f"{name} is damaged"):
            await ContentStore(blobs).read(["a"])


async def test_a_folder_that_cannot_be_listed_is_an_outage_and_not_an_empty_store(tmp_path):
    (tmp_path / "content").touch()
    with pytest.raises(UnavailableError, match="The content store failed"):
        await ContentStore(FileStore(FileSettings(), tmp_path, area="content")).search(Query("words"))


async def test_a_worker_tells_a_folder_that_is_not_shared_from_one_whose_forms_have_gone(tmp_path):
    blobs = FileStore(FileSettings(), tmp_path, area="content")
    with pytest.raises(UnavailableError, match="cannot see the content store"):
        await recall_shared(ContentStore(blobs), FileSettings(), tmp_path, "a")
    await (await holding(blobs, [form("a")])).delete({"a"})
    assert await recall_shared(ContentStore(blobs), FileSettings(), tmp_path, "a") is None


async def test_a_store_serves_the_first_log_to_use_it_and_then_only_that_logs_latest_restore(store_for):
    first, other = store_for("a"), store_for("b")
    first.add(form("1"))
    await first.flush()
    other.add(form("2"))
    for use in (other.flush, other.refresh, lambda: other.delete({"1"})):
        with pytest.raises(UnavailableError, match="belongs to another installation"):
            await use()
    assert (await store_for("a", "c").read("12")).keys() == {"1"}

    restored = store_for("a", restored_at=5)
    await restored.refresh()
    with pytest.raises(UnavailableError, match="restored from a backup of this one"):
        await first.delete({"1"})
    assert (await restored.read("12")).keys() == {"1"}


@pytest.mark.parametrize("store_for", ["bucket"], indirect=True)
async def test_a_restore_inherits_a_bucket_only_where_its_log_last_was(store_for):
    await store_for("a").refresh()
    await (moved := store_for("a", home="moved")).refresh()
    for home in ("here", "elsewhere"):
        with pytest.raises(UnavailableError, match="was backed up"):
            await store_for("a", restored_at=5, home=home).refresh()
    await moved.refresh()
    await store_for("a", restored_at=5, home="moved").refresh()


@pytest.mark.parametrize("store_for", ["folder"], indirect=True)
@pytest.mark.parametrize("cluster", ["", "kafka:9092"])
async def test_a_restore_inherits_its_folder_anywhere(store_for, cluster):
    await (first := store_for("a")).refresh()
    await store_for("a", restored_at=5, home="elsewhere", cluster=cluster).refresh()
    with pytest.raises(UnavailableError, match="taken over"):
        await first.refresh()


async def test_of_logs_that_claim_a_store_at_once_at_most_one_has_it_and_one_gets_it_later(store_for):
    async def has(store):
        with suppress(UnavailableError):
            await store.refresh()
            return True
        return False

    stores = [store_for(name) for name in "abcd"]
    assert sum(await asyncio.gather(*map(has, stores))) <= 1
    assert sum([await has(store) for store in stores]) == 1
