"""The listener's routes."""

import asyncio
import os
import re
import traceback
from collections.abc import Sequence
from typing import Any

import msgspec
import structlog

from waybill.config.staff import staff_addresses
from waybill.control import Control
from waybill.domain.commands import Action, case_command
from waybill.domain.events import Feedback
from waybill.domain.feedback import UnreadableWebhookError, WebhookError
from waybill.domain.ids import RANDOM_BYTES
from waybill.domain.links import ACK_PATH
from waybill.errors import UnavailableError
from waybill.journal import event_writes
from waybill.ports import Clock, Log, Write
from waybill.producers.endpoint import pages
from waybill.producers.endpoint.ack_page import AckPage
from waybill.producers.endpoint.answers import JSON
from waybill.producers.endpoint.browsers import cors_headers, preflight_headers
from waybill.producers.endpoint.disk_room import REFUSING, Disk, Rank
from waybill.producers.endpoint.downloads import Downloads
from waybill.producers.endpoint.exchange import Allowance, Exchange
from waybill.producers.endpoint.forms import Forms, Shared, foreign_origin
from waybill.producers.endpoint.fresh_control import FreshControl
from waybill.producers.endpoint.problems import UNCONFIRMED, Problem, unavailable
from waybill.producers.endpoint.readiness import Readiness
from waybill.producers.endpoint.send_api import LookUps, SendApi
from waybill.producers.endpoint.spam import SpamCheck, Verifier
from waybill.producers.endpoint.triage import Triage
from waybill.producers.endpoint.uploads import Store
from waybill.producers.endpoint.visitors import Limiter
from waybill.producers.feedback import (
    MAX_WEBHOOK_BYTES,
    read_feedback,
    suppressions,
    without_outside_addresses,
)
from waybill.producers.key_claims import KeyClaims
from waybill.producers.pinning import Pinner
from waybill.producers.request_writer import RequestWriter
from waybill.schemas import codec, topics

# Formspree's clients post to `/f/{form}`, or with a project to `/p/{project}/f/{form}`.
_FORM = re.compile(r"/(?:forms|(f|p/[^/]+/f))/([^/]+)/?")
_THANKS = re.compile(r"/forms/[^/]+/thanks")
_WEBHOOK = re.compile(r"/webhooks/([^/]+)/?")
_OK = b'{"status":"ok"}'
_REFRESH_MS = 1_000
_UNDELIVERED = ("bounced", "suppressed", "failed")

logger = structlog.get_logger()


class Endpoint:
    def __init__(
        self,
        pinner: Pinner,
        log: Log,
        clock: Clock,
        store: Store,
        verifier: Verifier,
        look_ups: LookUps,
        control: Control,
    ) -> None:
        self._log = log
        self._readiness = Readiness(log)
        data_dir = pinner.settings.data_dir
        disk = Disk(
            data_dir / "files", None if pinner.settings.kafka.bootstrap_servers else data_dir / "kafka"
        )
        self._shared = Shared(
            store=store,
            clock=clock,
            readiness=self._readiness,
            spam_check=SpamCheck(verifier, clock),
            limiter=Limiter(),
            triage=Triage(clock, disk),
            disk=disk,
        )
        self._downloads = Downloads(log, store)
        self._ack_page = AckPage(log, FreshControl(log), clock)
        self._refreshes = Limiter(window_ms=_REFRESH_MS)
        self._claims = KeyClaims(log, clock)
        self._look_ups = look_ups
        self._serve_with(RequestWriter(pinner, log, clock, control=control))
        self._allowance = Allowance(pinner.settings.intake.timeout / 1_000)

    async def watch(self) -> None:
        """Must run for as long as the endpoint serves."""
        watching = self._readiness.watch(lambda: self._forms.writer)
        duties = (
            watching,
            self._allowance.enforce(),
            self._shared.spam_check.report(self._log),
            self._shared.disk.watch(),
        )
        tasks = [asyncio.create_task(duty) for duty in duties]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def reload(self, pinner: Pinner) -> None:
        """The old settings serve until the log holds the new, and stay if it cannot be reached."""
        writer = self._forms.writer.reloaded(pinner)
        await writer.open()
        self._serve_with(writer)

    async def aclose(self) -> None:
        await self._claims.aclose()

    def _serve_with(self, writer: RequestWriter) -> None:
        self._forms = Forms(writer, self._shared)
        self._send_api = SendApi(writer, self._claims, self._look_ups, self._shared)

    async def __call__(self, scope: Any, protocol: Any) -> None:
        forms = self._forms
        exchange = Exchange(scope, protocol, self._allowance)
        try:
            if found := _FORM.fullmatch(scope.path):
                if origin := exchange.header("origin"):
                    exchange.cors = cors_headers(exchange, origin, forms.settings.allowed_origins)
                if scope.method == "POST":
                    await forms.post(exchange, found[2], formspree=bool(found[1]))
                elif scope.method == "GET":
                    forms.refuse_get(exchange, found[2], _not_allowed("POST", "OPTIONS"))
                else:
                    _preflight(exchange)
            else:
                await self._route(exchange, scope.path)
        except Problem as problem:
            forms.responder.refuse(exchange, problem)
        except Exception as error:
            # An exception's text may quote the form, so only its place is logged.
            logger.error(
                "request_failed", error=type(error).__name__, at=traceback.format_tb(error.__traceback__)
            )
            failure = Problem(
                500, "Something went wrong on our side. Send it again in a moment.", code=UNCONFIRMED
            )
            forms.responder.refuse(exchange, failure, pages.NOTHING_TYPED)
        finally:
            exchange.release()
        await exchange.finish()

    async def _route(self, exchange: Exchange, path: str) -> None:
        if self._send_api.serves(path):
            await self._send_api.serve(exchange, path)
        elif found := _WEBHOOK.fullmatch(path):
            _allow(exchange, "POST")
            await self._webhook(exchange, found[1])
        elif path in ("/healthz", "/readyz"):
            _allow(exchange, "GET", "HEAD")
            exchange.answer(200, JSON, self._ready() if path == "/readyz" else _OK)
        elif path.startswith("/files/"):
            _allow(exchange, "GET", "HEAD")
            await self._downloads.serve(exchange, path.removeprefix("/files/"))
        elif path.startswith(ACK_PATH):
            _allow(exchange, "GET", "HEAD", "POST")
            await self._ack_page.serve(
                exchange, path.removeprefix(ACK_PATH), self._forms.writer.pinner.settings
            )
        elif _THANKS.fullmatch(path):
            _allow(exchange, "GET", "HEAD")
            await self._thanks(exchange)
        else:
            raise Problem(404, "There is no such page. A form is posted to /forms/ and then its name.")

    def _ready(self) -> bytes:
        """It stays ready while it takes emergencies, or a balancer would stop sending them."""
        rank = self._shared.disk.lowest_taken()
        refusing = (
            f"The disk of data_dir is nearly full, so intake is refusing {REFUSING[rank]}." if rank else ""
        )
        if self._readiness.fault or rank == Rank.NONE:
            raise Problem(503, self._readiness.fault or refusing)
        return msgspec.json.encode({"status": "ok", "warning": refusing}) if refusing else _OK

    async def _thanks(self, exchange: Exchange) -> None:
        forms = self._forms
        if forms.responder.follow_link(exchange):
            return
        # An intake that first started beside this one may have signed it with a key of its own.
        if not self._readiness.fault and not self._refreshes.wait_ms(b"", 1, self._shared.clock.elapsed()):
            try:
                await forms.writer.refresh()
            except UnavailableError as error:
                logger.warning("signing_keys_not_read", cause=str(error))
        if not forms.responder.follow_link(exchange):
            raise Problem(404, "We do not recognise this link. It does not show whether a message was sent.")

    async def _webhook(self, exchange: Exchange, name: str) -> None:
        writer = self._forms.writer
        provider = writer.pinner.settings.providers.get(name)
        if provider is None:
            raise Problem(404, "There is no provider of that name.")
        body = await exchange.read_all(MAX_WEBHOOK_BYTES)
        try:
            events = read_feedback(
                name, provider, dict(exchange.headers.items()), body, exchange.scope.query_string
            )
        except UnreadableWebhookError as error:
            raise Problem(400, str(error)) from None
        except WebhookError as error:  # Amazon's SNS sends its password only when it is asked for
            raise Problem(401, str(error), headers=[("www-authenticate", 'Basic realm="Waybill"')]) from None
        if events:
            if not writer.ready:
                raise unavailable()
            try:
                await self._record(events, writer)
            except UnavailableError as error:
                self._readiness.write_failed(error)
                raise unavailable() from None
        exchange.answer(200, JSON, _OK)

    async def _record(self, events: Sequence[Feedback], writer: RequestWriter) -> None:
        staff = staff_addresses(writer.pinner.settings)
        audited = without_outside_addresses(events, staff)
        await self._log.append(event_writes(audited, 0) + self._bounce_commands(events))
        if audited != list(events):  # some are about an outside address
            await writer.refresh()  # an operator may have lifted its suppression
            if entries := suppressions(events, writer.control_state, staff):
                await writer.publish(entries)

    def _bounce_commands(self, events: Sequence[Feedback]) -> list[Write]:
        """A webhook does not say which shard has the delivery. The others ignore the command."""
        bounced = tuple(dict.fromkeys(e.delivery_id for e in events if e.feedback in _UNDELIVERED))
        if not bounced:
            return []
        now, random = self._shared.clock.now(), os.urandom(RANDOM_BYTES)
        command = codec.encode(case_command(Action.BOUNCE, bounced, now, random, actor="provider"))
        return [Write(topics.COMMANDS, shard, command) for shard in range(self._log.shards)]


def _preflight(exchange: Exchange) -> None:
    _allow(exchange, "POST", "OPTIONS")
    if exchange.header("origin") and not exchange.cors:
        raise foreign_origin()
    exchange.answer(204, preflight_headers(exchange))


def _allow(exchange: Exchange, *methods: str) -> None:
    if exchange.scope.method not in methods:
        raise _not_allowed(*methods)


def _not_allowed(*methods: str) -> Problem:
    detail = f"This address takes only {methods[0]} requests."
    return Problem(405, detail, headers=[("allow", ", ".join(methods))])
