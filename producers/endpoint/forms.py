"""`POST /forms/{form}`, from the first byte to the answer."""

import asyncio
from collections.abc import Sequence
from ipaddress import ip_network

import msgspec
import structlog

from waybill.domain.content import File
from waybill.domain.submission import Fields, Receipt, Submission, flatten, text_bytes
from waybill.errors import SubmissionError, UnavailableError
from waybill.ports import Clock
from waybill.producers.acceptance import Acceptance
from waybill.producers.endpoint import pages
from waybill.producers.endpoint.bodies import Body, open_body
from waybill.producers.endpoint.browsers import is_browser, next_page
from waybill.producers.endpoint.exchange import Exchange
from waybill.producers.endpoint.multipart import Store
from waybill.producers.endpoint.problems import Problem, refused, unavailable
from waybill.producers.endpoint.readiness import Readiness
from waybill.producers.endpoint.spam import SpamCheck
from waybill.producers.endpoint.visitors import Limiter, visitor_address

JSON = (("content-type", "application/json"),)

_OPENING_S = 4.5

logger = structlog.get_logger()


class Desk(msgspec.Struct, frozen=True):
    """What outlasts a reload."""

    store: Store
    clock: Clock
    readiness: Readiness
    spam_check: SpamCheck
    limiter: Limiter


class Forms:
    """Under one revision of the settings. A request keeps the one that it began with."""

    def __init__(self, acceptance: Acceptance, desk: Desk) -> None:
        self.acceptance = acceptance
        self.settings = settings = acceptance.pinner.settings.intake
        self._desk = desk
        self._proxies = [ip_network(proxy) for proxy in settings.trusted_proxies]
        self._proxy_noticed = False
        forms = acceptance.pinner.settings.forms.items() if settings.spam_check.secret else ()
        self._checked = {name for name, form in forms if form.spam_check}

    async def post(self, exchange: Exchange, form: str, *, formspree: bool) -> None:
        body = None
        try:
            body = open_body(exchange, self._desk.store)
            self._admit(exchange, form)
            fields = await body.read()
            receipt = await self._accept(exchange, form, fields, body)
        except Problem as problem:
            await self._refuse(exchange, problem, body)
        except SubmissionError as error:
            await self._refuse(exchange, refused(error), body)
        except UnavailableError as error:
            logger.error("file_store_failed", cause=str(error))
            await self._refuse(exchange, unavailable(), body)
        else:
            self._thank(exchange, form, fields, receipt, formspree)
        finally:
            if body:
                body.close()

    def _admit(self, exchange: Exchange, form: str) -> None:
        self.acceptance.pinner.check_form(form)
        # Such a script could not read the answer, and would report an accepted form as failed.
        if not exchange.cors and exchange.header("origin") and not is_browser(exchange):
            raise foreign_origin()
        if self.settings.rate_limit:
            self._count(exchange)

    def _count(self, exchange: Exchange) -> None:
        forwarded = exchange.headers.get_all("x-forwarded-for")
        if forwarded and not self._proxies and not self._proxy_noticed:
            self._proxy_noticed = True
            logger.warning(
                "proxy_not_trusted", advice="Its visitors share one limit. Set intake.trusted_proxies."
            )
        address = visitor_address(exchange.scope.client, forwarded, self._proxies)
        if wait_ms := self._desk.limiter.wait_ms(
            address, self.settings.rate_limit, self._desk.clock.elapsed()
        ):
            seconds = -(-wait_ms // 1_000)
            detail = f"Too many forms have come from your address. Send this again in {seconds} seconds."
            raise Problem(429, detail, headers=[("retry-after", str(seconds))])

    async def _accept(self, exchange: Exchange, form: str, fields: Fields, body: Body) -> Receipt:
        files: Sequence[File] = ()
        suspect = ""
        if body.has_files or form in self._checked:
            # Text that will be refused must not spend the token, or leave files behind.
            text_bytes(flat := flatten(fields))
            files = await body.store_files()
            if form in self._checked:
                suspect = await self._desk.spam_check.suspicion(self.settings.spam_check, flat)
        submission = Submission(fields, files, _client_key(exchange), suspect=suspect)
        accepting = self.acceptance.accept(form, submission)
        try:
            # A write has its own deadline, but making the topics can take longer than a visitor should wait.
            return await (accepting if self.acceptance.ready else asyncio.wait_for(accepting, _OPENING_S))
        except UnavailableError as error:
            self._desk.readiness.write_failed(error)
        except TimeoutError:
            pass
        raise unavailable()

    def _thank(
        self, exchange: Exchange, form: str, fields: Fields, receipt: Receipt, formspree: bool
    ) -> None:
        browser = is_browser(exchange)
        if not (browser or formspree):
            exchange.answer(202, JSON, msgspec.json.encode(receipt))
            return
        wanted = next((field.value for field in flatten(fields) if field.name == "_next"), "")
        page = self._next_page(exchange, wanted) or f"/forms/{form}/thanks?ref={receipt.id}"
        if browser:
            exchange.answer(303, [("location", page)])
        else:
            answer = {"id": receipt.id, "queue": receipt.queue, "ok": True, "next": page}
            exchange.answer(202, JSON, msgspec.json.encode(answer))

    async def _refuse(self, exchange: Exchange, problem: Problem, body: Body | None) -> None:
        typed = pages.Typed([], whole=False, had_files=False)
        if body and is_browser(exchange):
            fields, whole = await body.salvage()
            # A relative `_next` would start at the error page when that is sent.
            fields = [(n, self._next_page(exchange, v) if n == "_next" else v) for n, v in fields]
            typed = pages.Typed(fields, whole, body.has_files)
        self.answer_problem(exchange, problem, typed)

    def answer_problem(self, exchange: Exchange, problem: Problem, typed: pages.Typed | None = None) -> None:
        if is_browser(exchange):
            page = pages.problem_page(problem, typed, self.settings.emergency_phone)
            exchange.answer(problem.status, [*pages.HEADERS, *problem.headers], page)
        else:
            headers = [("content-type", "application/problem+json"), *problem.headers]
            exchange.answer(problem.status, headers, problem.encode())

    def _next_page(self, exchange: Exchange, wanted: str) -> str:
        return next_page(exchange, wanted, self.settings.allowed_origins)


def _client_key(exchange: Exchange) -> str | None:
    """The server shows no value for a header that is not ASCII. Ignoring the key could send a form twice."""
    if "idempotency-key" not in exchange.headers:
        return None
    if (key := exchange.header("idempotency-key")) is None:
        raise Problem(400, "The Idempotency-Key header must be ASCII.")
    return str(key)


def foreign_origin() -> Problem:
    return Problem(403, "Scripts on this site may not post here: it is not in intake.allowed_origins.")
