"""What admission relies on from an index of repeats: SQLite's, and the one that the simulation runs on."""

from contextlib import closing
from functools import partial

import pytest

from tests.simulation.index import Disk, MemoryIndex
from tests.simulation.loop import Process
from waybill.adapters.repeats import IndexFolder, SqliteIndex
from waybill.errors import UnavailableError
from waybill.ports import Sighting

EARLY, LATE = Sighting("first", b"", 1_000), Sighting("second", b"digest", 2_000)


@pytest.fixture(params=["sqlite", "simulated"])
def open_index(request, tmp_path):
    if request.param == "simulated":
        yield partial(MemoryIndex, Disk(), Process("test"))
    else:
        with closing(IndexFolder(tmp_path)) as folder:
            yield folder.open


def test_it_finds_the_latest_sighting_of_each_key_that_it_has(open_index):
    with closing(open_index(0, "a")) as index:
        assert (index.covered, index.find([])) == (0, {})
        index.add({b"one": EARLY, b"two": EARLY}, 5)
    with closing(open_index(0, "a")) as index:
        assert index.covered == 5
        index.add({b"two": LATE}, 7)
        assert index.find([b"one", b"two", b"two", b"three"]) == {b"one": EARLY, b"two": LATE}
        assert index.covered == 7


@pytest.mark.parametrize(("shard", "lineage"), [(1, "a"), (0, "b")])
def test_another_shard_or_lineage_starts_empty(open_index, shard, lineage):
    with closing(open_index(0, "a")) as index:
        index.add({b"one": EARLY}, 5)
    with closing(open_index(shard, lineage)) as index:
        assert (index.covered, index.find([b"one"])) == (0, {})


def test_it_forgets_only_what_is_older(open_index):
    with closing(open_index(0, "a")) as index:
        index.add({b"one": EARLY, b"two": LATE}, 5)
        index.forget(LATE.at)
        assert index.find([b"one", b"two"]) == {b"two": LATE}


def test_after_a_crash_it_covers_no_more_than_it_holds(open_index):
    with closing(open_index(0, "a")) as index:
        index.add({b"one": EARLY}, 5)
    with closing(open_index(0, "a")) as crashed:
        crashed.add({b"two": LATE}, 7)
        with closing(open_index(0, "a")) as index:
            found = index.covered, sorted(index.find([b"one", b"two"]))
    assert found in ((5, [b"one"]), (7, [b"one", b"two"]))


def test_a_damaged_file_is_reported_once_and_then_starts_afresh(tmp_path):
    path = tmp_path / "shard-0.sqlite"
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(UnavailableError, match="will be rebuilt"):
        SqliteIndex(path, "a")
    with closing(SqliteIndex(path, "a")) as index:
        assert index.covered == 0


def test_two_workers_on_one_machine_do_not_share_an_index(tmp_path):
    with closing(IndexFolder(tmp_path)) as first, closing(IndexFolder(tmp_path)) as second:
        with closing(first.open(0, "a")) as index:
            index.add({b"one": EARLY}, 5)
        with closing(second.open(0, "a")) as index:
            assert index.covered == 0
