"""An SMTP account's limits and faults, with real sockets and the real broker."""

from collections import Counter

import pytest
from msgspec.structs import replace

from tests.support.smtp import SmtpServer
from tests.support.waiting import eventually
from waybill.domain.content import Content, Message
from waybill.domain.submission import Submission
from waybill.domain.suppression import in_force


@pytest.fixture
def server(pipeline):
    with SmtpServer() as server:
        relay = {"kind": "smtp", "url": server.url, "sender": "forms@example.com", "connections": 3}
        queues = {"maintenance": {"provider": "relay", "fallback": "main"}}
        pipeline.configure(providers={"relay": relay}, queues=queues)
        yield server


async def test_two_workers_share_three_connections_and_fail_over_from_a_fault_in_unknown_words(
    pipeline, sandbox, server
):
    server.pause_s = 0.02
    await pipeline.start_worker()
    ids = await pipeline.submit_many(60)
    await pipeline.start_worker()
    await pipeline.until(lambda: len({event.worker for event in pipeline.notices("ShardTaken")}) == 2)
    ids += await pipeline.submit_many(60)
    await pipeline.finished(*ids)
    assert server.deliveries == Counter(ids)
    assert 2 <= server.most_open <= 3

    server.script(".", *["554 5.7.0 Not today"] * 100)
    refused = await pipeline.submit_many(6)
    await pipeline.finished(*refused)
    assert sandbox.deliveries == Counter(refused)
    assert (pipeline.notices("Held")[0].reason, pipeline.notices("Failed")) == ("account_fault", [])


async def test_each_outside_recipient_that_does_not_exist_is_suppressed_and_no_other(pipeline, server):
    async def send(*to):
        pinned = pipeline.writer.pin("contact", Submission({"category": "repair", "message": " ".join(to)}))
        event = replace(pinned.request.event, source="api", recipients=())
        content = Content(subject="Hello", message=Message(sender="app@example.com", to=to, text="Hello"))
        await pipeline.writer.append(
            [pinned._replace(request=replace(pinned.request, event=event, content=content))]
        )
        await pipeline.finished(event.delivery_id)

    async def suppressed():
        state = await pipeline.control_state()
        return in_force(state, "gone@example.org") and in_force(state, "Left@example.org") and state

    server.refused = {
        "gone@example.org": "550 5.1.1 No such user",
        "Left@example.org": "550 5.1.1 No such user",
        "full@example.org": "552 5.2.2 Mailbox full",
    }
    await pipeline.start_worker()
    await send("ann@example.org", "gone@example.org", "full@example.org")
    await send("full@example.org", "Left@example.org")
    assert len(in_force(await eventually(suppressed, timeout=20, interval=0.2))) == 2
    assert [email.recipients for email in server.emails] == [["ann@example.org"]]
