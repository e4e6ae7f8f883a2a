"""Reading `requests`, which any program may write to."""

from waybill.config.queues import MAX_COPIES
from waybill.domain.content import MAX_REQUEST_BYTES, Request
from waybill.domain.submission import check_files
from waybill.errors import TooLargeError
from waybill.journal import scan
from waybill.ports import Log, Place, Reader, Record
from waybill.schemas import codec

_LATEST_TIME = 1 << 42  # in the year 2109: any later is a producer's mistake, such as microseconds
_CLOCKS_DIFFER_MS = 100


async def offset_near(log: Log, place: Place, accepted_at: int) -> int:
    """Where to start looking for a form that was accepted then."""
    return await log.offset_at(place, accepted_at - _CLOCKS_DIFFER_MS)


async def find_request(
    log: Log, reader: Reader, place: Place, delivery_id: str, start: int
) -> Request | None:
    end, clue = (await log.bounds([place]))[place].end, delivery_id.encode()
    async for records in scan(reader, place, start, end):
        for member in codec.split_requests(record for record in records if clue in record.value):
            request = read_request(member) if clue in member.value else None
            if request and request.event.delivery_id == delivery_id:
                return request
    return None


def read_request(record: Record) -> Request | None:
    """Nothing for a record that must be set aside."""
    try:
        request = codec.decode(record.value, Request)
    except codec.UndecodableError:
        return None
    return request if _is_within_limits(request, len(record.value)) else None


def _is_within_limits(request: Request, size: int) -> bool:
    """Another producer has had none of intake's checks."""
    event = request.event
    if files := request.content.files:
        try:
            check_files(len(files), sum(abs(file.size) for file in files))
        except TooLargeError:
            return False
    return (
        size <= MAX_REQUEST_BYTES
        and 0 < len(event.delivery_id) <= 64
        and 0 < len(event.delivery_key) <= 200
        and 0 < event.at < _LATEST_TIME
        and 0 <= event.send_at < _LATEST_TIME
        and 0 <= event.acknowledge_within_ms < _LATEST_TIME
        and len(event.copy_to) <= MAX_COPIES
    )
