"""Putting a backup in place. The log is marked as restored while no worker can yet find it."""

import shutil
from collections.abc import Callable
from pathlib import Path

from waybill.disk import sync
from waybill.upkeep.archive import Archive
from waybill.upkeep.folder import IMPORTS, OWNER, REBUILT, STAGED, STORES, TOKENS, has_log

_REPLACED = (IMPORTS, "kafka")


def holds_data(data_dir: Path) -> bool:
    return any((data_dir / name).exists() for name in (*_REPLACED, *REBUILT, *STORES))


def restore(
    archive: Archive, data_dir: Path, topic_prefix: str, mark: Callable[[Path], None], aside: Path
) -> None:
    """`mark` is given a data folder that holds the backup. The log that it replaces goes to `aside`."""
    staged = data_dir / STAGED
    _remove(staged)
    staged.mkdir(mode=0o700)
    try:
        archive.extract(staged)
        if not has_log(staged, topic_prefix):
            raise archive.refusal(f"holds no log under the prefix {topic_prefix!r}")
        mark(staged)
        _move_in(staged, data_dir, aside)
    finally:
        _remove(staged)


def _move_in(staged: Path, data_dir: Path, aside: Path) -> None:
    """The log comes last. Each step before it leaves the old one fit to run."""
    for name in REBUILT:
        if (data_dir / name).exists():
            (data_dir / name).rename(staged / name)
    _remove(data_dir / OWNER)
    # A stored file's name is its hash, and a token that has since been revoked must stay so.
    tokens = [staged / name for name in TOKENS if not (data_dir / name).exists()]
    stored = [path for store in STORES for path in (staged / store).glob("*/*")]
    for path in [*stored, *filter(Path.exists, tokens)]:
        target = data_dir / path.relative_to(staged)
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        shutil.move(path, target)
    for folder in (folder for store in STORES for folder in (data_dir / store).glob("**")):
        sync(folder)
    for name in _REPLACED:
        if (data_dir / name).exists():
            aside.mkdir(mode=0o700, exist_ok=True)
            (data_dir / name).rename(aside / name)
        if (staged / name).exists():
            (staged / name).rename(data_dir / name)
    sync(data_dir)


def _remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
