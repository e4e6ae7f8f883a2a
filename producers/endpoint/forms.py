"""`POST /forms/{form}`, from the first byte to the answer."""

import asyncio
from functools import partial
from ipaddress import ip_network

import msgspec
import structlog
from msgspec.structs import replace

from waybill.domain.form_fields import Fields, flatten
from waybill.domain.submission import Submission
from waybill.errors import SubmissionError, UnavailableError
from waybill.ports import Clock
from waybill.producers.endpoint import pages
from waybill.producers.endpoint.answers import CHECK_PAGE, Responder
from waybill.producers.endpoint.bodies import RESEND, Body, open_body, query_fields
from waybill.producers.endpoint.browsers import is_browser, is_script_in_page
from waybill.producers.endpoint.charsets import Pairs, marked, still_marked
from waybill.producers.endpoint.disk_room import Disk
from waybill.producers.endpoint.exchange import Exchange
from waybill.producers.endpoint.problems import Problem, refused, unavailable, unconfirmed
from waybill.producers.endpoint.readiness import Readiness
from waybill.producers.endpoint.seldom import warn_seldom
from waybill.producers.endpoint.spam import SpamCheck
from waybill.producers.endpoint.triage import OVER_LIMIT_FILE_BYTES, OVER_LIMIT_TEXT_BYTES, OverLimit, Triage
from waybill.producers.endpoint.uploads import Store, Uploads
from waybill.producers.endpoint.visitors import Limiter, network_of, visitor_address
from waybill.producers.pinning import Checked, Pinned
from waybill.producers.request_writer import RequestWriter

_OPENING_S = 4.5

logger = structlog.get_logger()


class Shared(msgspec.Struct, frozen=True):
    """What requests share, which outlasts a reload."""

    store: Store
    clock: Clock
    readiness: Readiness
    spam_check: SpamCheck
    limiter: Limiter
    triage: Triage
    disk: Disk

    def uploads(self) -> Uploads:
        return Uploads(self.store, self.disk)


class Forms:
    """Under one revision of the settings. A request keeps the one that it began with."""

    def __init__(self, writer: RequestWriter, shared: Shared) -> None:
        self.writer = writer
        self.responder = Responder(writer)
        self.settings = settings = writer.pinner.settings.intake
        self._shared = shared
        self._proxies = [ip_network(proxy) for proxy in settings.trusted_proxies]
        self._proxy_noticed = False
        self._forms = forms = writer.pinner.settings.forms
        self._checked = {name for name in forms if forms[name].spam_check and settings.spam_check.secret}
        self._charsets = {name: form.charset.encode() for name, form in forms.items() if form.charset}

    async def post(self, exchange: Exchange, form: str, *, formspree: bool) -> None:
        body = over = None
        try:
            body = open_body(exchange, self._shared.uploads, self._charset(exchange, form))
            self._admit(exchange, form)
            over = self._count(exchange) if self.settings.rate_limit else None
            fields = await (_read_briefly(body, over) if over else body.read())
            pinned = await self._accept(exchange, form, fields, body.uploads, over)
        except Problem as problem:
            await self._refuse(exchange, form, problem, body)
        except SubmissionError as error:
            await self._refuse(exchange, form, over.refusal() if over else refused(error), body)
        else:
            self.responder.thank(exchange, fields, pinned, formspree=formspree)
        finally:
            if body:
                body.close()

    def refuse_get(self, exchange: Exchange, form: str, problem: Problem) -> None:
        """A `<form>` that lacks `method="post"` puts what was typed in the query."""
        fields = query_fields(exchange, self._charset(exchange, form))
        if not fields:
            raise problem
        problem.advice = RESEND
        self.responder.refuse(exchange, problem, self._typed(exchange, form, fields, True, False))

    def _charset(self, exchange: Exchange, form: str) -> bytes:
        """The setting is about the site's page. Scripts send UTF-8 from any page, and so does our own."""
        if form not in self._charsets or is_script_in_page(exchange) or _is_resent(exchange):
            return b""
        return self._charsets[form]

    def _admit(self, exchange: Exchange, form: str) -> None:
        self.writer.pinner.check_form(form)
        # Such a script could not read the answer, and would report an accepted form as failed.
        if not exchange.cors and exchange.header("origin") and not is_browser(exchange):
            raise foreign_origin()

    def _count(self, exchange: Exchange) -> OverLimit | None:
        forwarded = exchange.headers.get_all("x-forwarded-for")
        if forwarded and not self._proxies and not self._proxy_noticed:
            self._proxy_noticed = True
            logger.warning(
                "proxy_not_trusted", advice="Its visitors share one limit. Set intake.trusted_proxies."
            )
        visitor = network_of(visitor_address(exchange.scope.client, forwarded, self._proxies))
        wait_ms = self._shared.limiter.wait_ms(
            visitor, self.settings.rate_limit, self._shared.clock.elapsed()
        )
        return OverLimit(visitor, wait_ms) if wait_ms else None

    async def _accept(
        self, exchange: Exchange, form: str, fields: Fields, uploads: Uploads | None, over: OverLimit | None
    ) -> Pinned:
        if _is_resent(exchange):
            fields = self._mended(form, fields)
        submission = Submission(fields, (), _client_key(exchange))
        triaged = None
        if over or uploads or form in self._checked or self._shared.disk.lowest_taken():
            triaged = await self._triaged(form, submission, uploads, over)
        self._shared.disk.count_text(exchange.received - (uploads.received if uploads else 0))
        return await self._write(form, triaged or submission)

    async def _triaged(
        self, form: str, submission: Submission, uploads: Uploads | None, over: OverLimit | None
    ) -> Checked:
        """The text is judged first: one that will be refused must not spend its token, or leave files."""
        shared, pinner = self._shared, self.writer.pinner
        submission = replace(submission, not_received=("",) if uploads else ())  # files alone are a form too
        checked = pinner.judged(form, self.writer.check(form, submission, by_hand=True))
        [text] = pinner.pin_all(form, [checked])
        if uploads and uploads.fault and not text.urgent:
            raise over.refusal() if over else uploads.fault
        check = None
        if form in self._checked:
            check = partial(shared.spam_check.suspicion, self.settings.spam_check, flatten(submission.fields))
        suspect = await shared.triage.suspicion(text, check, over)
        content = await shared.triage.taken(text, suspect, uploads)
        return replace(checked, content=content, suspect=suspect, at=shared.clock.now())

    async def _write(self, form: str, submission: Submission | Checked) -> Pinned:
        accepting = self.writer.accept(form, submission)
        try:
            # A write has its own deadline, but making the topics can take longer than a visitor should wait.
            return await (accepting if self.writer.ready else asyncio.wait_for(accepting, _OPENING_S))
        except UnavailableError as error:
            self._shared.readiness.write_failed(error)
        except TimeoutError:
            pass  # `Readiness` reports why the topics cannot be made
        raise unconfirmed() if self.writer.ready else unavailable()

    def _mended(self, form: str, fields: Fields) -> Fields:
        """What the error page marked as unreadable must be typed again, unless there is no time for that."""
        flat = [(field.name, field.value) for field in flatten(fields)]
        if (problem := still_marked(flat)) and not self._is_emergency(form, flat):
            raise problem
        return [(name, marked(value)) for name, value in flat]

    def _is_emergency(self, form: str, fields: Pairs) -> bool:
        try:
            return self.writer.pin(form, Submission(fields)).urgent
        except SubmissionError:
            return False

    async def _refuse(self, exchange: Exchange, form: str, problem: Problem, body: Body | None) -> None:
        typed = pages.NOTHING_TYPED
        if body and is_browser(exchange):
            if problem.advice != problem.detail:
                warn_seldom("page_fault", form=form, fault=problem.code, advice=CHECK_PAGE)
            fields, whole = await body.salvage()
            typed = self._typed(exchange, form, fields, whole, bool(body.uploads))
        self.responder.refuse(exchange, problem, typed)

    def _typed(
        self, exchange: Exchange, form: str, fields: Pairs, whole: bool, had_files: bool
    ) -> pages.Typed:
        # A relative `_next` would start at the error page when that is sent.
        fields = [(n, self.responder.next_page(exchange, v) if n == "_next" else v) for n, v in fields]
        category_field = self._forms[form].category_field if form in self._forms else ""
        return pages.Typed(fields, whole, had_files, self._is_emergency(form, fields), category_field)


async def _read_briefly(body: Body, over: OverLimit) -> Fields:
    """Past the rate limit, a form is read only in case it is an emergency."""
    body.shrink_limits(OVER_LIMIT_TEXT_BYTES, OVER_LIMIT_FILE_BYTES)
    try:
        return await body.read()
    except Problem:
        raise over.refusal() from None


def _is_resent(exchange: Exchange) -> bool:
    return bool(exchange.scope.query_string == pages.RESENT)


def _client_key(exchange: Exchange) -> str | None:
    """The server shows no value for a header that is not ASCII. Ignoring the key could send a form twice."""
    if "idempotency-key" not in exchange.headers:
        return None
    if (key := exchange.header("idempotency-key")) is None:
        raise Problem(400, "The Idempotency-Key header must be ASCII.")
    return str(key)


def foreign_origin() -> Problem:
    return Problem(403, "Scripts on this site may not post here: it is not in intake.allowed_origins.")
