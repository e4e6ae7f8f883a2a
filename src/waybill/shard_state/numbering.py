"""What lets a shard tell that a topic still holds what it held.

Kafka reuses the offsets of records that a damaged disk has lost, and reads over a missing segment without
a word. So a shard numbers the records that it writes to each topic, in their keys: these are its stamps.
Of a topic that others write, it remembers the checksum of the last record that it read.
"""

from zlib import crc32

from waybill.errors import UnavailableError
from waybill.ports import Record


class DamageError(UnavailableError):
    """The shard must be taken again, and repaired."""

    def __init__(self, topic: str) -> None:
        super().__init__(f"The {topic} topic has lost records. Check Kafka's disk.")
        self.topic = topic


def stamp(number: int) -> bytes:
    return b"#%d" % number


def stamp_of(record: Record) -> int:
    """0 if it has none."""
    key = record.key or b""
    return int(key[1:]) if key.startswith(b"#") and key[1:].isdigit() else 0


def checksum(record: Record) -> int:
    """Never 0, which stands for none."""
    return crc32(record.value) + 1
