"""An SMTP account's limits and faults, with real sockets and the real broker."""

from collections import Counter

import pytest

from tests.support.smtp import SmtpServer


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
