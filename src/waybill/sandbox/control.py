"""JSON routes that script the sandbox and read its ledger."""

from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from waybill.errors import SettingsError
from waybill.sandbox.account import Account
from waybill.sandbox.faults import Fault
from waybill.sandbox.feedback import Feedback
from waybill.sandbox.messages import Problem
from waybill.sandbox.settings import Count, changed
from waybill.sandbox.webhooks import Webhooks

T = TypeVar("T")


class Query(msgspec.Struct, forbid_unknown_fields=True):
    limit: Count = 1000
    key: str | None = None


class EmailQuery(Query):
    delivery_id: str | None = None


class FeedbackOrder(msgspec.Struct, forbid_unknown_fields=True):
    """`email` is an email's id or its delivery id."""

    email: str
    events: list[Feedback]


class Control:
    def __init__(self, account: Account, webhooks: Webhooks) -> None:
        self._account = account
        self._webhooks = webhooks

    def application(self) -> web.Application:
        app = web.Application(middlewares=[_refusals])
        app.add_routes(
            [
                web.get("/counts", self.counts),
                web.get("/deliveries", self.deliveries),
                web.get("/emails", self.emails),
                web.get("/requests", self.requests),
                *(web.route(method, "/faults", self.faults) for method in ("GET", "POST", "PUT", "DELETE")),
                *(web.route(method, "/account", self.account) for method in ("GET", "PATCH")),
                *(web.route(method, "/webhooks", self.webhooks) for method in ("GET", "PATCH")),
                web.post("/feedback", self.feedback),
                web.post("/reset", self.reset),
            ]
        )
        return app

    async def counts(self, _: web.Request) -> web.Response:
        return _json({**self._account.ledger.counts(), "webhooks": dict(self._webhooks.counts)})

    async def deliveries(self, _: web.Request) -> web.Response:
        return _json(dict(self._account.ledger.deliveries))

    async def emails(self, request: web.Request) -> web.Response:
        query = msgspec.convert(dict(request.query), EmailQuery, strict=False)
        matching = (
            e
            for e in self._account.ledger.emails
            if query.key in (None, e.key) and query.delivery_id in (None, e.delivery_id)
        )
        return _json(
            [
                {
                    "id": e.id,
                    "at": e.at,
                    "key": e.key,
                    "delivery_id": e.delivery_id,
                    "email": msgspec.Raw(e.raw),
                }
                for e in _last(matching, query.limit)
            ]
        )

    async def requests(self, request: web.Request) -> web.Response:
        query = msgspec.convert(dict(request.query), Query, strict=False)
        return _json(
            _last((r for r in self._account.ledger.requests if query.key in (None, r.key)), query.limit)
        )

    async def faults(self, request: web.Request) -> web.Response:
        added = await _body(request, list[Fault]) if request.method in ("POST", "PUT") else []
        if request.method in ("PUT", "DELETE"):
            self._account.faults.faults.clear()
        self._account.script(*added)
        return _json(self._account.faults.faults)

    async def account(self, request: web.Request) -> web.Response:
        if request.method == "PATCH":
            changes = await _body(request, dict[str, Any])
            self._account.settings = changed(self._account.settings, changes)
        return _json(_hiding(self._account.settings, "api_key", "hook_secret"))

    async def webhooks(self, request: web.Request) -> web.Response:
        if request.method == "PATCH":
            changes = await _body(request, dict[str, Any])
            self._webhooks.settings = changed(self._webhooks.settings, changes)
        return _json(_hiding(self._webhooks.settings, "secret"))

    async def feedback(self, request: web.Request) -> web.Response:
        order = await _body(request, FeedbackOrder)
        if self._webhooks.settings.url is None:
            raise SettingsError("No webhook URL is set. Give --webhook-url, or PATCH /_sandbox/webhooks.")
        accepted = self._account.ledger.find(order.email)
        if accepted is None:
            raise web.HTTPNotFound(text="The ledger has no email with that id or delivery id.")
        await self._webhooks.report(accepted, [(event, []) for event in order.events])
        return _json({"id": accepted.id, "events": order.events})

    async def reset(self, request: web.Request) -> web.Response:
        self._account.reset()
        return await self.counts(request)


@web.middleware
async def _refusals(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        # Browsers name the page behind a write. No page has cause to write here, least of all another site's.
        if request.method != "GET" and "origin" in request.headers:
            raise web.HTTPForbidden(text="The control routes do not take changes from web pages.")
        return await handler(request)
    except (SettingsError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        problem = Problem(400, "bad_request", str(error))
    except web.HTTPClientError as error:
        problem = Problem(error.status, error.reason.lower().replace(" ", "_"), error.text or error.reason)
    return web.Response(status=problem.status, body=problem.reply().body, content_type="application/json")


async def _body(request: web.Request, shape: type[T]) -> T:
    return msgspec.json.decode(await request.read(), type=shape)


def _json(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")


def _last(rows: Iterable[T], limit: int) -> list[T]:
    return list(rows)[-limit:] if limit else []


def _hiding(settings: msgspec.Struct, *secrets: str) -> dict[str, object]:
    fields = msgspec.structs.asdict(settings)
    return fields | {secret: fields[secret] and "(hidden)" for secret in secrets}
