"""Searching files for some bytes, inside their LZ4 frames too."""

import re
from contextlib import suppress

import lz4.frame

_FRAME = re.compile(re.escape(b"\x04\x22\x4d\x18"))


def unpacked(data):
    """The bytes, followed by those of each frame in them, however deeply it is nested."""
    parts = [data]
    for start in _FRAME.finditer(data):
        with suppress(RuntimeError):
            inner = lz4.frame.decompress(memoryview(data)[start.start() :])
            parts.append(unpacked(inner))
    return b"".join(parts)


def files_holding(folder, needle):
    found = []
    for path in folder.rglob("*"):
        with suppress(OSError):
            if needle in unpacked(path.read_bytes()).lower():
                found.append(str(path.relative_to(folder)))
    return found
