import os

import pytest

from waybill.disk import Space, replacing, write_private


def test_a_file_is_synced_before_it_takes_the_old_ones_place_and_its_folder_after(tmp_path, monkeypatch):
    path, synced = tmp_path / "tokens.json", []
    path.write_text("old")
    monkeypatch.setattr(
        os, "fsync", lambda handle: synced.append((os.fstat(handle).st_ino, path.read_text()))
    )
    write_private(path, "new")
    assert synced == [(path.stat().st_ino, "old"), (tmp_path.stat().st_ino, "new")]
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    write_private(path := tmp_path / "tokens.json", "old")
    with pytest.raises(ValueError, match="closed file"), replacing(path) as file:
        file.close()
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("total", [100_000_000, 5_000_000_000, 10**12])
def test_a_disk_of_any_size_is_called_low_before_its_reserve_is_touched(total):
    reserve = Space(total, total).reserve
    assert Space(reserve * 3 // 2, total).is_low
    assert Space(reserve * 3 // 2, total).spare > 0 > Space(reserve - 1, total).spare
    assert not Space(total // 2, total).is_low
