"""The fast decoder of requests agrees with fastavro, on whole records and on damaged ones."""

from random import Random

from msgspec.structs import replace

from tests.unit.test_corrections import PINNED
from waybill.domain.content import Content, Field, File, Message, Request
from waybill.domain.events import DeliveryRequested
from waybill.schemas import codec
from waybill.schemas.cached_decoder import CachedDecoder
from waybill.schemas.cached_encoder import CachedEncoder


def any_request(chance):
    def text():
        return chance.choice("aé🚰\0") * chance.choice((0, 1, 31, 32, 63, 64, 65, 9_000))

    event = replace(
        PINNED,
        delivery_id=text(),
        at=chance.choice((0, -1, 64, 1_800_000_000_000, 1_800_000_000_001, 2**63 - 1)),
        send_at=chance.choice((0, 0, 0, 0, 1, 1_800_000_000_002, -1)),
        queue=chance.choice(("a", "ab", "b")),
        reference=text(),
        audit_fields=chance.choice(({}, {"building": str(chance.randrange(3))})),
    )
    content = Content(
        fields=tuple(Field(text(), text()) for _ in range(chance.choice((0, 1, 4, 70)))),
        files=chance.choice(((), (), (File(text(), "image/png", 3, "f" * 64),))),
        reply_to=text(),
        subject=text(),
        message=chance.choice(
            (None, None, Message(sender="a@example.com", to=("b@example.com",), text=text()))
        ),
    )
    return Request(event, content, keyed=chance.random() < 0.5, visitor=text().encode())


def decoder_that_knows(*requests):
    decoder = CachedDecoder(CachedEncoder(codec.current(DeliveryRequested).schema), codec._after_event())
    for request in requests:
        decoder.learn(request.event)
    return lambda data: decoder.decode(data, codec.HEADER_BYTES)


def test_it_gives_the_request_that_was_encoded_or_leaves_it_to_fastavro():
    chance = Random(0)
    requests = [any_request(chance) for _ in range(400)]
    decode = decoder_that_knows(*requests[:12])
    decoded = [decode(codec.encode(request)) for request in requests]
    assert all(found in (None, request) for found, request in zip(decoded, requests, strict=True))
    assert 100 < sum(found is not None for found in decoded) < 400


def test_it_accepts_no_damaged_record_that_fastavro_would_read_otherwise():
    request = Request(PINNED, Content(fields=(Field("name", "é" * 40),), reply_to="a@b.c"), visitor=b"v" * 16)
    data, decode = codec.encode(request), decoder_that_knows(request)
    assert decode(data) == request
    for at in range(codec.HEADER_BYTES, len(data)):
        assert decode(data[:at]) is None
        for byte in (0, 1, 2, 3, 127, 128, 255):
            damaged = data[:at] + bytes([byte]) + data[at + 1 :]
            assert (found := decode(damaged)) is None or found == codec._read(damaged, (Request,))


def test_it_knows_the_forms_of_many_buildings_at_once():
    content = Content(fields=(Field("message", "Hello"),))
    requests = [
        Request(replace(PINNED, queue=queue, audit_fields={"building": f"Court {number}"}), content)
        for queue in ("leasing", "maintenance")
        for number in range(200)
    ]
    decode = decoder_that_knows(*requests)
    assert [decode(codec.encode(request)) for request in requests] == requests


def test_one_form_teaches_it_those_with_any_other_send_time():
    content = Content(fields=(Field("message", "Hello"),))
    first, *others = [
        Request(replace(PINNED, send_at=send_at), content)
        for send_at in (1_800_000_000_000, 1_800_000_000_001, 0)
    ]
    decode = decoder_that_knows(first)
    assert [decode(codec.encode(request)) for request in others] == others
