"""The listener's routes."""

import asyncio
import re
import traceback
from typing import Any
from urllib.parse import parse_qs

import structlog

from waybill.domain.ids import time_of
from waybill.errors import UnavailableError
from waybill.journal import record_events
from waybill.ports import Clock, Log
from waybill.producers.acceptance import Acceptance
from waybill.producers.endpoint import pages
from waybill.producers.endpoint.browsers import cors_headers, preflight_headers
from waybill.producers.endpoint.exchange import Allowance, Exchange
from waybill.producers.endpoint.forms import JSON, Desk, Forms, foreign_origin
from waybill.producers.endpoint.multipart import Store
from waybill.producers.endpoint.problems import Problem, unavailable
from waybill.producers.endpoint.readiness import Readiness
from waybill.producers.endpoint.spam import SpamCheck, Verifier
from waybill.producers.endpoint.visitors import Limiter
from waybill.producers.feedback import MAX_WEBHOOK_BYTES, UnreadableWebhookError, WebhookError, read_feedback
from waybill.producers.pinning import Pinner

# Formspree's clients post to `/f/{form}`, or with a project to `/p/{project}/f/{form}`.
_FORM = re.compile(r"/(?:forms|(f|p/[^/]+/f))/([^/]+)/?")
_THANKS = re.compile(r"/forms/[^/]+/thanks")
_WEBHOOK = re.compile(r"/webhooks/([^/]+)/?")
_OK = b'{"status":"ok"}'

logger = structlog.get_logger()


class Endpoint:
    def __init__(self, pinner: Pinner, log: Log, clock: Clock, store: Store, verifier: Verifier) -> None:
        self._log = log
        self._readiness = Readiness(log)
        self._desk = Desk(store, clock, self._readiness, SpamCheck(verifier), Limiter())
        self._forms = Forms(Acceptance(pinner, log, clock), self._desk)
        self._allowance = Allowance(pinner.settings.intake.timeout / 1_000)

    async def watch(self) -> None:
        """Must run for as long as the endpoint serves."""
        enforcing = asyncio.create_task(self._allowance.enforce())
        try:
            await self._readiness.watch(lambda: self._forms.acceptance)
        finally:
            enforcing.cancel()

    async def reload(self, pinner: Pinner) -> None:
        """The old settings serve until the log holds the new, and stay if it cannot be reached."""
        acceptance = self._forms.acceptance.reloaded(pinner)
        await acceptance.open()
        self._forms = Forms(acceptance, self._desk)

    async def __call__(self, scope: Any, protocol: Any) -> None:
        forms = self._forms
        exchange = Exchange(scope, protocol, self._allowance)
        try:
            if found := _FORM.fullmatch(scope.path):
                if origin := exchange.header("origin"):
                    exchange.cors = cors_headers(exchange, origin, forms.settings.allowed_origins)
                if scope.method == "POST":
                    await forms.post(exchange, found[2], formspree=bool(found[1]))
                else:
                    _preflight(exchange)
            else:
                await self._route(exchange, scope.path)
        except Problem as problem:
            forms.answer_problem(exchange, problem)
        except Exception as error:
            # An exception's text may quote the form, so only its place is logged.
            logger.error(
                "request_failed", error=type(error).__name__, at=traceback.format_tb(error.__traceback__)
            )
            failure = Problem(500, "Something went wrong on our side. Send it again in a moment.")
            forms.answer_problem(exchange, failure, pages.Typed([], whole=False, had_files=False))
        finally:
            exchange.release()
        await exchange.finish()

    async def _route(self, exchange: Exchange, path: str) -> None:
        if found := _WEBHOOK.fullmatch(path):
            _allow(exchange, "POST")
            await self._webhook(exchange, found[1])
        elif path in ("/healthz", "/readyz"):
            _allow(exchange, "GET", "HEAD")
            if path == "/readyz" and self._readiness.fault:
                raise Problem(503, self._readiness.fault)
            exchange.answer(200, JSON, _OK)
        elif _THANKS.fullmatch(path) and (reference := _reference(exchange.scope.query_string)):
            _allow(exchange, "GET", "HEAD")
            exchange.answer(
                200, pages.HEADERS, pages.thanks_page(reference, self._forms.settings.emergency_phone)
            )
        else:
            raise Problem(404, "There is no such page. A form is posted to /forms/ and then its name.")

    async def _webhook(self, exchange: Exchange, name: str) -> None:
        acceptance = self._forms.acceptance
        provider = acceptance.pinner.settings.providers.get(name)
        if provider is None:
            raise Problem(404, "There is no provider of that name.")
        body = await _webhook_body(exchange)
        try:
            events = read_feedback(name, provider, dict(exchange.headers.items()), body)
        except WebhookError as error:
            raise Problem(400 if isinstance(error, UnreadableWebhookError) else 401, str(error)) from None
        if events:
            if not acceptance.ready:
                raise unavailable()
            try:
                await record_events(self._log, events)
            except UnavailableError as error:
                self._readiness.write_failed(error)
                raise unavailable() from None
        exchange.answer(200, JSON, _OK)


async def _webhook_body(exchange: Exchange) -> bytes:
    body = bytearray()
    while max(len(body), exchange.length) <= MAX_WEBHOOK_BYTES:
        if not exchange.unread:
            return bytes(body)
        body += await exchange.read()
        exchange.hold(len(body))
    raise Problem(413, f"The webhook is larger than {MAX_WEBHOOK_BYTES // 1024} KiB.")


def _preflight(exchange: Exchange) -> None:
    _allow(exchange, "POST", "OPTIONS")
    if exchange.header("origin") and not exchange.cors:
        raise foreign_origin()
    exchange.answer(204, preflight_headers(exchange))


def _allow(exchange: Exchange, *methods: str) -> None:
    if exchange.scope.method not in methods:
        raise Problem(
            405, f"This address takes only {methods[0]} requests.", headers=[("allow", ", ".join(methods))]
        )


def _reference(query: str) -> str:
    """Only an id, so that a link cannot make the page say anything else."""
    reference = parse_qs(query).get("ref", [""])[0]
    return reference if time_of(reference) else ""
