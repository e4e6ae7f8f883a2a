"""A backup's file: a zip laid out as `data_dir` is, with a manifest."""

import os
import shutil
import stat
import zlib
from collections.abc import AsyncIterable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

import msgspec

from waybill.disk import sync
from waybill.domain.control import FORMAT_VERSION
from waybill.errors import WaybillError
from waybill.upkeep.folder import IMPORTS, LOG, STORES, TOKENS

_KEPT = (LOG, *STORES, IMPORTS, *TOKENS)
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


class Member(NamedTuple):
    name: str
    chunks: Iterable[bytes]
    stored_at_s: int = 0


async def write_archive(
    target: IO[bytes], members: AsyncIterable[Member], topic_prefix: str, now: int
) -> Manifest:
    with ZipFile(target, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        written: set[str] = set()
        async for name, chunks, stored_at_s in members:
            if name not in written:
                written.add(name)
                with archive.open(name, "w", force_zip64=True) as member:
                    member.writelines(chunks)
                # An upload expires by this time, which a zip's own field holds without its zone.
                archive.getinfo(name).comment = b"%d" % stored_at_s if stored_at_s else b""
        manifest = Manifest(
            layout=_LAYOUT, format=FORMAT_VERSION, at=now, topic_prefix=topic_prefix, files=len(written)
        )
        archive.writestr(_MANIFEST, msgspec.json.encode(manifest))
    return manifest


class Archive(NamedTuple):
    file: IO[bytes]
    name: str

    def manifest(self) -> Manifest:
        """Refuses an archive that is newer, lacks a file or names one that no backup holds."""
        with self._opened() as archive:
            if _MANIFEST not in archive.namelist():
                raise self.refusal("is not a Waybill backup")
            with archive.open(_MANIFEST) as source:
                text = source.read(_MAX_MANIFEST_BYTES)
            versions = msgspec.json.decode(text, type=_Versions)
            if versions.layout > _LAYOUT or versions.format > FORMAT_VERSION:
                raise self.refusal("was made by a newer Waybill, so upgrade this one")
            manifest = msgspec.json.decode(text, type=Manifest)
            if len({member.filename for member in self._members(archive)}) != manifest.files:
                raise self.refusal("is damaged: files are missing from it, or were added")
            return manifest

    def extract(self, folder: Path) -> None:
        """Reading a file to its end checks it against its checksum."""
        with self._opened() as archive:
            members = self._members(archive)
            needed = sum(member.file_size for member in members)
            if needed > shutil.disk_usage(folder).free:
                raise self.refusal(
                    f"needs {needed / 1e6:,.0f} MB, which is more than is free in {folder.parent}"
                )
            for member in members:
                _extract(archive, member, folder / member.filename)
        for path in folder.rglob("*"):
            sync(path)

    def refusal(self, fault: str) -> WaybillError:
        return WaybillError(f"{self.name} {fault}. Nothing was changed.")

    def _members(self, archive: ZipFile) -> list[ZipInfo]:
        members = [member for member in archive.infolist() if member.filename != _MANIFEST]
        for member in members:
            path = PurePosixPath(member.filename)
            is_plain = stat.S_IFMT(member.external_attr >> 16) in (0, stat.S_IFREG) and not member.is_dir()
            if not is_plain or ".." in path.parts or not any(map(path.is_relative_to, _KEPT)):
                raise self.refusal(f"holds {member.filename[:100]!r}, which no backup does")
        return members

    @contextmanager
    def _opened(self) -> Iterator[ZipFile]:
        try:
            with ZipFile(self.file) as archive:
                yield archive
        except (BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, msgspec.DecodeError):
            raise self.refusal("is damaged, or is not a Waybill backup") from None


def _extract(archive: ZipFile, member: ZipInfo, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600, exist_ok=False)
    with archive.open(member) as source, open(path, "wb") as target:
        shutil.copyfileobj(source, target)
    if member.comment.isdigit():
        os.utime(path, (int(member.comment), int(member.comment)))
