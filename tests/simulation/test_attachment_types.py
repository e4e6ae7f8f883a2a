"""A program's attachment keeps what its reader needs to show it."""

from email import message_from_bytes

import msgspec
import pytest

from tests.simulation.damage import DamagedWorld
from tests.simulation.loop import simulated
from tests.simulation.world import MachineClock
from waybill.adapters.providers.mime import compose
from waybill.domain.attaching import full_type
from waybill.domain.content import Email, File, Request
from waybill.producers.emails import Emails, Posted
from waybill.producers.key_claims import KeyClaims
from waybill.schemas import codec, topics


class BareTypes:
    async def put(self, filename, content_type, chunks):
        return File(filename, content_type.partition(";")[0], 1, "0" * 64)


@simulated
async def test_an_invitation_keeps_its_method_and_charset():
    senders = {"app": {"queue": "app", "domains": "example.com"}}
    world = DamagedWorld(shards=1, senders=senders, queues={"app": {"owner": "shop"}})
    clock = MachineClock(world)
    typed = 'text/calendar; charset="utf-8"; method=REQUEST'
    email = {"from": "a@example.com", "to": "b@example.org", "subject": "A visit", "text": "Hi"}
    email["attachments"] = [{"filename": "visit.ics", "content": b"x", "content_type": typed}]
    emails = Emails(world.writer, KeyClaims(world.log, clock), BareTypes(), clock)
    await emails.accept(Posted("app", msgspec.json.encode(email)))
    [record] = world.records(topics.REQUESTS)
    [file] = codec.decode(record.value, Request).content.files
    outgoing = Email(delivery_id="", to=("b@example.org",), subject="A visit", text="Hi", html="")
    part = message_from_bytes(compose("a@example.com", outgoing, {}, [(file, b"x")])).get_payload(1)
    assert part.get_params() == [("text/calendar", ""), ("charset", "utf-8"), ("method", "REQUEST")]


@pytest.mark.parametrize(
    ("claimed", "kept"),
    [
        ("text/csv; name=a.csv; charset=Windows-1252", "text/csv; charset=windows-1252"),
        ("text/plain; charset=utf-8\r\nBcc: c@example.org", "text/plain"),
        ("image/png; charset=utf-8", "image/png"),
    ],
)
def test_only_a_plain_parameter_of_a_text_is_kept(claimed, kept):
    assert full_type(claimed) == kept
