"""What both peers share: the form endpoint, the email, and the request to the provider."""

import functools
import gc
import os
import uuid
from collections.abc import Awaitable, Callable
from urllib.parse import parse_qsl

import aiohttp
import minijinja
import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from benchmarks.forms import QUEUES, Fields

# With hundreds of tasks in flight, the default threshold has the collector running all the time.
gc.set_threshold(50_000)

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
            "{% endfor %}</table><p>Reference: {{ id }}</p></body></html>"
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
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Authorization": "Bearer benchmark", "Content-Type": "application/json"},
        raise_for_status=True,
    )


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
    headers = {"Idempotency-Key": delivery_id}
    async with _session().post("/emails", data=msgspec.json.encode(email), headers=headers) as reply:
        await reply.read()
