"""Feedback from the sandbox, checked with the verifier in Resend's SDK."""

import asyncio
import json
from types import SimpleNamespace

import aiohttp
import pytest
import resend
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support.sandbox import an_email
from waybill.sandbox import Account
from waybill.sandbox.server import serve

SECRET = "whsec_c2FuZGJveC10ZXN0LXNlY3JldA=="


@pytest.fixture
async def rig():
    received, refusals = asyncio.Queue(), []

    async def receive(request):
        body = await request.text()
        headers = {name: request.headers[f"svix-{name}"] for name in ("id", "timestamp", "signature")}
        resend.Webhooks.verify({"payload": body, "headers": headers, "webhook_secret": SECRET})
        received.put_nowait({"id": headers["id"], **json.loads(body)})
        return web.Response(status=refusals.pop() if refusals else 204)

    async def call(method, path, body):
        async with session.request(method, path, json=body, raise_for_status=True) as response:
            return await response.json()

    async def take(count):
        return [await asyncio.wait_for(received.get(), 20) for _ in range(count)]

    app = web.Application()
    app.router.add_post("/", receive)
    async with TestServer(app) as endpoint, serve(Account()) as url, aiohttp.ClientSession(url) as session:
        await call("PATCH", "/_sandbox/webhooks", {"url": str(endpoint.make_url("/")), "secret": SECRET})
        yield SimpleNamespace(call=call, take=take, received=received, refusals=refusals)


@pytest.mark.parametrize(
    ("local_part", "events"),
    [
        ("staff", ["delivered"]),
        ("Bounced+label", ["bounced"]),
        ("complained", ["delivered", "complained"]),
        ("delayed", ["delivery_delayed", "delivered"]),
        ("failed", ["failed"]),
        ("suppressed", ["suppressed"]),
    ],
)
async def test_the_recipient_chooses_the_feedback(rig, local_part, events):
    sent = await rig.call("POST", "/emails", an_email(to=f"{local_part}@example.com"))
    hooks = await rig.take(len(events))
    assert [hook["type"] for hook in hooks] == [f"email.{event}" for event in events]
    assert (hooks[0]["data"]["email_id"], hooks[0]["data"]["tags"]) == (sent["id"], {"delivery_id": "d1"})


async def test_feedback_can_repeat_out_of_order_before_the_reply(rig):
    await rig.call("PATCH", "/_sandbox/webhooks", {"repeat": 5, "shuffle": True, "early": True})
    await rig.call("POST", "/emails", an_email(to="delayed@example.com"))
    assert rig.received.qsize() == 10
    hooks = await rig.take(10)
    assert len({hook["id"] for hook in hooks}) == 2
    assert [hook["type"] for hook in hooks] != ["email.delivery_delayed", "email.delivered"] * 5


async def test_feedback_on_request_is_retried_until_it_is_taken(rig):
    await rig.call("PATCH", "/_sandbox/webhooks", {"automatic": False})
    await rig.call("POST", "/emails", an_email())
    rig.refusals.append(503)
    await rig.call("POST", "/_sandbox/feedback", {"email": "d1", "events": ["bounced"]})
    first, second = await rig.take(2)
    assert first == second
    assert first["data"]["bounce"]["type"] == "Permanent"
