import json
from io import BytesIO
from pathlib import Path

import fastavro
import msgspec
import pytest
from fastavro.utils import generate_one
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from waybill.domain.content import Content, Field, Request
from waybill.domain.control import FORMAT_VERSION
from waybill.domain.events import CommandApplied, DeliveryRequested, HoldLifted, Resumed
from waybill.domain.work import Delivery, DeliveryBatch
from waybill.ports import Record
from waybill.schemas import codec, generate, topics

REQUEST = Request(
    DeliveryRequested(
        delivery_id="A",
        at=1,
        form="contact",
        queue="review",
        owner="office",
        recipients=("a@example.com",),
        rule="r",
        settings_revision="s",
        template_revision="t",
        delivery_key="A",
    ),
    Content(fields=(Field("message", "secret words, 漢字"),)),
)


@pytest.fixture
def avro_folder(tmp_path, monkeypatch):
    for name, text in generate.sources().items():
        (tmp_path / name).write_text(text)
    (tmp_path / "superseded").mkdir()
    monkeypatch.setattr(codec, "AVRO", tmp_path)
    codec._layouts.cache_clear()
    yield tmp_path
    codec._layouts.cache_clear()


def written_with(schema, value):
    canonical = fastavro.schema.to_parsing_canonical_form(schema)
    body = BytesIO()
    fastavro.schemaless_writer(body, schema, value)
    return (
        b"\xc3\x01" + bytes.fromhex(fastavro.schema.fingerprint(canonical, "CRC-64-AVRO")) + body.getvalue()
    )


def test_the_schema_files_are_those_of_the_types():
    assert {path.name: path.read_text() for path in codec.AVRO.glob("*.avsc")} == generate.sources()


def test_every_superseded_schema_still_resolves_to_the_current_one():
    for path in codec.AVRO.glob("**/*.avsc"):
        old = json.loads(path.read_text())
        current = json.loads((codec.AVRO / f"{old['name'].rpartition('.')[2]}.avsc").read_text())
        body = BytesIO()
        fastavro.schemaless_writer(body, old, generate_one(old))
        resolved = fastavro.schemaless_reader(BytesIO(body.getvalue()), old, current)
        assert set(resolved) == {field["name"] for field in current["fields"]}


def test_a_record_written_before_a_field_was_added_reads_with_its_default(avro_folder):
    old = generate.schema_of(Resumed)
    old["fields"] = [field for field in old["fields"] if field["name"] != "rate"]
    (avro_folder / "superseded/Resumed-1.avsc").write_text(json.dumps(old))
    data = written_with({"type": "array", "items": old}, [{"at": 5, "queue": "leasing", "actor": "ops"}])
    assert codec.decode_events(data) == [Resumed(at=5, queue="leasing", actor="ops", rate=0.0)]


def test_a_list_of_events_is_split_by_type_and_loses_none():
    events = [HoldLifted(at=n, provider="main") for n in range(1200)] + [REQUEST.event]
    decoded = [event for record in codec.encode_events(events) for event in codec.decode_events(record)]
    assert decoded == [REQUEST.event, *events[:-1]]


def test_a_parcel_keeps_each_members_progress_and_any_correction():
    data = codec.encode(REQUEST)
    fresh = Delivery(REQUEST.event, REQUEST.content, len(data), data)
    moved = replace(fresh, pinned=replace(REQUEST.event, queue="leasing"), request=b"")
    members = (fresh, replace(fresh, next_attempt_at=9), replace(fresh, seq=2, attempt=1), moved)
    decoded = codec.decode(codec.encode(DeliveryBatch(members, None, 7)), DeliveryBatch)
    assert (decoded.members[:3], decoded.ripe_at) == (members[:3], 7)
    assert decoded.members[3].pinned.queue == "leasing"


def test_a_record_of_the_wrong_type_is_undecodable():
    with pytest.raises(codec.UndecodableError, match="does not belong"):
        codec.decode_events(codec.encode(REQUEST))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.data())
def test_a_damaged_record_is_read_or_refused_without_quoting_it(data):
    whole = codec.encode(REQUEST)
    cut = data.draw(st.integers(0, len(whole)))
    damaged = whole[:cut] + data.draw(st.binary(max_size=12)) + whole[cut + data.draw(st.integers(0, 99)) :]
    try:
        assert isinstance(codec.decode(damaged, Request), Request)
    except codec.UndecodableError as error:
        assert "secret" not in str(error)
        assert error.__cause__ is None


def test_large_events_are_spread_over_records_that_kafka_will_take():
    refused = {f"{number:026}": "not_applicable" for number in range(20_000)}
    events = [
        CommandApplied(at=1, shard=0, command_id="c", part=n, applied=0, refused=refused) for n in range(12)
    ]
    records = codec.encode_events(events)
    assert max(map(len, records)) < topics.MAX_RECORD_BYTES
    assert [event for record in records for event in codec.decode_events(record)] == events


def avro_values(schema):
    match schema:
        case ["null", other]:
            return st.none() | avro_values(other)
        case "waybill.Field":
            return st.fixed_dictionaries({"name": st.text(), "value": st.text()})
        case {"type": "record", "fields": fields}:
            return st.fixed_dictionaries({field["name"]: avro_values(field["type"]) for field in fields})
        case {"type": "array", "items": items}:
            return st.lists(avro_values(items), max_size=2)
        case {"type": "map", "values": values}:
            return st.dictionaries(st.text(max_size=3), avro_values(values), max_size=2)
    return {
        "string": st.text(max_size=3) | st.just("é" * 70),
        "long": st.integers(-(2**63), 2**63 - 1),
        "bytes": st.binary(max_size=3),
        "boolean": st.booleans(),
        "double": st.floats(allow_nan=False),
    }[schema]


@pytest.mark.parametrize("cls", codec.EVENT_TYPES)
@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.data())
def test_events_are_written_exactly_as_fastavro_writes_them(cls, data):
    schema = codec.current(cls).schema
    values = data.draw(st.lists(avro_values(schema), min_size=1, max_size=3)) * 2
    expected = written_with({"type": "array", "items": schema}, values)
    assert codec.encode_events(msgspec.convert(values, list[cls])) == [expected]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(avro_values(codec.current(Request).schema), st.booleans())
def test_a_request_is_written_exactly_as_fastavro_writes_it(value, text_alone):
    if text_alone:
        value["content"] |= {"files": [], "not_received": [], "message": None}
    assert codec.encode(msgspec.convert(value, Request)) == written_with(codec.current(Request).schema, value)


def test_no_schema_changes_unless_the_format_s_number_does():
    """An older Waybill must refuse a newer log by its number, and never meet a record that it cannot read."""
    formats = json.loads((Path(__file__).parents[1] / "stored/fingerprints.json").read_text())
    known = {header.hex() for header in codec._layouts()}
    current = {
        codec.stored_name(cls): codec.current(cls).header.hex()
        for cls in (*codec.EVENT_TYPES, *codec.RECORD_TYPES)
    }
    assert current == formats[str(FORMAT_VERSION)]
    assert known == {header for headers in formats.values() for header in headers.values()}


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.lists(avro_values(codec.current(Request).schema), min_size=1, max_size=3))
def test_a_list_gives_each_request_as_it_would_be_alone_and_the_events_without_content(values):
    requests = msgspec.convert(values, list[Request])
    keys = [b"%d" % number for number in range(len(requests))]
    listed = codec.encode_requests(keys, requests)
    alone = [Record(7, key, codec.encode(request)) for key, request in zip(keys, requests, strict=True)]
    assert codec.split_requests([Record(7, None, listed)]) == codec.split_requests(alone) == alone
    assert codec.count_requests(listed) == len(requests)
    for record, held in ((listed, requests), (alone[0].value, requests[:1])):
        [events] = codec.encode_events([request.event for request in held])
        assert codec.requested_events(record) == (codec.current(Request), events[codec.HEADER_BYTES :])
