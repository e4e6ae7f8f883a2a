"""A backup: a zip of what in `data_dir` cannot be rebuilt, and a manifest."""

import os
import shutil
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

import msgspec

from waybill.disk import replacing, sync
from waybill.domain.control import FORMAT_VERSION
from waybill.errors import WaybillError
from waybill.upkeep.folder import IMPORTS, LOG, TOKENS, UPLOADS

_KEPT = (LOG, UPLOADS, IMPORTS, *TOKENS)
_MANIFEST = "waybill-backup.json"
_MAX_MANIFEST_BYTES = 4096
_LAYOUT = 1


class _Versions(msgspec.Struct, frozen=True, kw_only=True):
    layout: int
    format: int


class Manifest(_Versions, frozen=True, kw_only=True):
    at: int
    topic_prefix: str
    files: int


def write_archive(data_dir: Path, file: Path, topic_prefix: str, now: int) -> Manifest:
    """Nothing may be writing to the folder. The file appears whole or not at all, for its owner alone."""
    paths = sorted(_kept_files(data_dir))
    manifest = Manifest(
        layout=_LAYOUT, format=FORMAT_VERSION, at=now, topic_prefix=topic_prefix, files=len(paths)
    )
    with (
        replacing(file) as target,
        ZipFile(target, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive,
    ):
        archive.writestr(_MANIFEST, msgspec.json.encode(manifest))
        for path in paths:
            archive.write(path, path.relative_to(data_dir))
            # An upload expires by this time, which a zip's own field holds without its zone.
            archive.infolist()[-1].comment = b"%d" % path.stat().st_mtime
    return manifest


def read_manifest(file: Path) -> Manifest:
    """Refuses an archive that is newer, lacks a file or names one that no backup holds."""
    with _opened(file) as archive:
        if _MANIFEST not in archive.namelist():
            raise _refusal(file, "is not a Waybill backup")
        with archive.open(_MANIFEST) as source:
            text = source.read(_MAX_MANIFEST_BYTES)
        versions = msgspec.json.decode(text, type=_Versions)
        if versions.layout > _LAYOUT or versions.format > FORMAT_VERSION:
            raise _refusal(file, "was made by a newer Waybill, so upgrade this one")
        manifest = msgspec.json.decode(text, type=Manifest)
        if len({member.filename for member in _members(archive, file)}) != manifest.files:
            raise _refusal(file, "is damaged: files are missing from it, or were added")
        return manifest


def extract(file: Path, folder: Path) -> None:
    """Reading a file to its end checks it against its checksum."""
    with _opened(file) as archive:
        members = _members(archive, file)
        needed = sum(member.file_size for member in members)
        if needed > shutil.disk_usage(folder).free:
            raise _refusal(
                file, f"needs {needed / 1e6:,.0f} MB, which is more than is free in {folder.parent}"
            )
        for member in members:
            path = folder / member.filename
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600, exist_ok=False)
            with archive.open(member) as source, open(path, "wb") as target:
                shutil.copyfileobj(source, target)
            if member.comment.isdigit():
                os.utime(path, (int(member.comment), int(member.comment)))
    for path in folder.rglob("*"):
        sync(path)


def _kept_files(data_dir: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error  # the default is to pass over a folder that cannot be read

    for root in (data_dir / name for name in _KEPT):
        if root.is_dir():
            for folder, _, names in os.walk(root, onerror=refuse, followlinks=True):
                yield from (Path(folder, name) for name in names if name != ".lock")
        elif root.exists():
            yield root


def _members(archive: ZipFile, file: Path) -> list[ZipInfo]:
    members = [member for member in archive.infolist() if member.filename != _MANIFEST]
    for member in members:
        path = PurePosixPath(member.filename)
        is_plain = stat.S_IFMT(member.external_attr >> 16) in (0, stat.S_IFREG) and not member.is_dir()
        if not is_plain or ".." in path.parts or not any(map(path.is_relative_to, _KEPT)):
            raise _refusal(file, f"holds {member.filename[:100]!r}, which no backup does")
    return members


@contextmanager
def _opened(file: Path) -> Iterator[ZipFile]:
    try:
        with ZipFile(file) as archive:
            yield archive
    except (BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, msgspec.DecodeError):
        raise _refusal(file, "is damaged, or is not a Waybill backup") from None


def _refusal(file: Path, fault: str) -> WaybillError:
    return WaybillError(f"{file} {fault}. Nothing was changed.")
