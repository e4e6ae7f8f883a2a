"""What a shard stores about its own progress."""

from msgspec import Struct

from waybill.domain.control import Pause, Usage


class Position(Struct, frozen=True):
    """The next member to take from a topic."""

    offset: int
    index: int = 0
    passed: int = 0  # in a partition: the stamp of the last record before it
    mark: int = 0  # in a topic that others write: the checksum of the last record before it


class Checkpoint(Struct, frozen=True, kw_only=True):
    """The last record of each of a shard's transactions: all that a new owner needs."""

    at: int
    lineage: str  # names this history of the shard, so that a local index of another is not trusted
    positions: dict[str, Position] = {}
    envelopes: tuple[int, ...] = ()  # offsets in `outbox`; a negative one counts back from this record
    rewound_ms: int = 0  # how far the wall clock has ever stepped back
    usage: tuple[Usage, ...] = ()
    rulings: tuple[bytes, ...] = ()  # for each command under way, a byte for each target
    filled_at: int = 0  # when the trimmer last wrote its fillers
    repark_at: tuple[int, ...] = ()  # when to rewrite the backlogs, so that what left them leaves the disk
    written: dict[str, int] = {}  # the stamp of the last record that the shard wrote to each topic
    admitted_ahead: tuple[int, ...] = ()  # offsets in `requests`, beyond its position
    suspects: dict[str, int] = {}  # when each allowance for suspect emergencies will be whole again
    pauses: tuple[Pause, ...] = ()  # in case `control` loses one
    stale_progress: int = 0  # the group's offset in `requests`, while it is from before a repair
    repairing: tuple[str, ...] = ()  # the damaged topics, until their repair is complete
    timers_lost: bool = False  # a repair may have lost some, and they are yet to be made again
    unsure_before: int = 0  # a damaged log may have lost what was done about deadlines before this time
    receipts_day: int = 0
    receipts_sent: int = 0  # on that UTC day


class Sightings(Struct, frozen=True):
    """First submissions, in columns: the record of `repeats`, from which the local index is built."""

    keys: list[bytes]
    delivery_ids: list[str]
    digests: list[bytes]
    times: list[int]
