"""An account that gives out part of the way through a batch."""

import json

from tests.simulation import providers
from tests.simulation.history import kind
from tests.simulation.loop import simulated
from tests.simulation.world import World


@simulated
async def test_what_postmark_has_no_credits_for_holds_the_provider_and_goes_once_later(monkeypatch):
    exchange, cut = providers._PostmarkFront.exchange, []

    async def two_credits_left(front, request):
        emails = json.loads(request.body or b"[]")
        if cut or not isinstance(emails, list) or len(emails) < 4:
            return await exchange(front, request)
        cut.extend(email["Metadata"]["delivery_id"] for email in emails[2:])
        emails[2:] = [email | {"To": "nobody"} for email in emails[2:]]  # so that the account takes only two
        reply = await exchange(front, request._replace(body=json.dumps(emails).encode()))
        results = json.loads(reply.body)[:2] + [{"ErrorCode": 405, "Message": "No credits."}] * len(cut)
        return reply._replace(body=json.dumps(results).encode())

    monkeypatch.setattr(providers._PostmarkFront, "exchange", two_credits_left)
    world = World(kinds=["postmark"])
    await world.start_workers()
    tracks = await world.finished(await world.submit(80))
    assert cut and {kind(track.last) for track in tracks} == {"Sent"}
    assert world.main.account.ledger.total_emails == 80
    assert [(each.reason, each.error_name) for each in world.history.of_kind("Held")] == [
        ("account_fault", "405")
    ]
    deferred = [(each.delivery_id, each.charged, each.in_doubt) for each in world.history.of_kind("Deferred")]
    assert deferred == [(each, False, False) for each in cut]
