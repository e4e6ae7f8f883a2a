"""Answers as JSON, JSON Lines or a file. One that streams is begun before its status is sent, so that an
early failure gets a proper answer."""

from collections.abc import AsyncIterator

import msgspec
from starlette.responses import Response, StreamingResponse

from waybill.audit.export import MEDIA_TYPES, started
from waybill.errors import WaybillError

_ENCODER = msgspec.json.Encoder()


def as_json(value: object) -> Response:
    return Response(_ENCODER.encode(value), media_type="application/json")


async def json_lines(items: AsyncIterator[object], page_size: int = 500) -> Response:
    """A failure after the first line is a last line that holds `error`."""
    _, items = await started(items)

    async def encoded() -> AsyncIterator[bytes]:
        page = []
        try:
            async for item in items:
                page.append(item)
                if len(page) == page_size:
                    yield _ENCODER.encode_lines(page)
                    page = []
        except WaybillError as error:
            page.append({"error": str(error)})
        yield _ENCODER.encode_lines(page)

    return StreamingResponse(encoded(), media_type=MEDIA_TYPES["jsonl"])
