"""What both peers share: the form endpoint, the email, and the request to the provider."""

import asyncio
import functools
import gc
import os
import uuid
from collections.abc import Awaitable, Callable
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from urllib.parse import parse_qsl

import aiohttp
import aiosmtplib
import minijinja
import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from benchmarks.forms import QUEUES, Fields
from benchmarks.scenario import RICH_PADDING, SINGLE_CONNECTIONS, Scenario

# With hundreds of tasks in flight, the default threshold has the collector running all the time.
gc.set_threshold(50_000)

_SCENARIO = msgspec.json.decode(os.environ["PEER_SCENARIO"], type=Scenario)
_CONNECTIONS = SINGLE_CONNECTIONS // 2  # for each of two workers

_TEMPLATES = minijinja.Environment(
    templates={
        "subject.txt": "[{{ queue }}] Request from {{ fields.name }}",
        "body.txt": (
            "A new {{ queue }} request came in.\n\n"
            "{% for name, value in fields|items %}{{ name }}: {{ value }}\n{% endfor %}\n"
            "Reference: {{ id }}\n"
        ),
        "body.html": (
            '<!doctype html><html><body style="font-family: sans-serif">'
            "<h1>A new {{ queue }} request</h1><table>{% for name, value in fields|items %}"
            '<tr><th align="left">{{ name }}</th><td style="white-space: pre-wrap">{{ value }}</td></tr>'
            "{% endfor %}"
            + RICH_PADDING * _SCENARIO.rich
            + "</table><p>Reference: {{ id }}</p></body></html>"
        ),
    }
)


def form_route(enqueue: Callable[[str, str, Fields], Awaitable[object]]) -> Route:
    async def accept(request: Request) -> JSONResponse:
        # Much quicker than starlette's own form parser.
        fields = dict(parse_qsl((await request.body()).decode()))
        queue = fields["category"] if fields.get("category") in QUEUES else "review"
        delivery_id = str(uuid.uuid4())
        await enqueue(delivery_id, queue, fields)
        return JSONResponse({"id": delivery_id, "queue": queue}, 202)

    return Route("/forms/contact", accept, methods=["POST"])


@functools.cache
def _session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        os.environ["PEER_PROVIDER_URL"],
        connector=aiohttp.TCPConnector(limit=_CONNECTIONS if _SCENARIO.provider == "single" else 0),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Authorization": "Bearer benchmark", "Content-Type": "application/json"},
        raise_for_status=True,
    )


@functools.cache
def _smtp_pool() -> asyncio.Queue[aiosmtplib.SMTP]:
    pool: asyncio.Queue[aiosmtplib.SMTP] = asyncio.Queue()
    for _ in range(_CONNECTIONS):
        pool.put_nowait(aiosmtplib.SMTP(hostname="127.0.0.1", port=int(os.environ["PEER_SMTP_PORT"])))
    return pool


async def _send_by_smtp(email: dict) -> None:
    message = MIMEMultipart("alternative")
    for header in ("from", "subject", "reply_to"):
        message[header.replace("_", "-")] = email[header]
    message["to"] = email["to"][0]
    message.attach(MIMEText(email["text"], "plain", "utf-8"))
    message.attach(MIMEText(email["html"], "html", "utf-8"))
    client = await _smtp_pool().get()
    try:
        if not client.is_connected:
            await client.connect()
        await client.send_message(message)
    finally:
        _smtp_pool().put_nowait(client)


async def send_email(delivery_id: str, queue: str, fields: Fields) -> None:
    subject, text, html = (
        _TEMPLATES.render_template(name, id=delivery_id, queue=queue, fields=fields)
        for name in ("subject.txt", "body.txt", "body.html")
    )
    email = {
        "from": "Acme Homes <forms@example.com>",
        "to": [f"{queue}@example.com"],
        "reply_to": fields["email"],
        "subject": subject,
        "text": text,
        "html": html,
    }
    if _SCENARIO.provider == "smtp":
        await _send_by_smtp(email)
        return
    path = "/v3/mail/send" if _SCENARIO.provider == "single" else "/emails"
    headers = {"Idempotency-Key": delivery_id}
    async with _session().post(path, data=msgspec.json.encode(email), headers=headers) as reply:
        await reply.read()
