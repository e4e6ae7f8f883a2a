"""What a visitor or a script is told about a form."""

from collections.abc import Mapping
from urllib.parse import parse_qs

import msgspec

from waybill.config.endpoint import SAMPLE_PHONE
from waybill.domain.control import SigningKey
from waybill.domain.form_fields import Fields, flatten
from waybill.domain.form_reading import next_field
from waybill.domain.links import sign, verified
from waybill.producers.endpoint import pages
from waybill.producers.endpoint.browsers import REFERENCE_HEADER, is_browser, next_page
from waybill.producers.endpoint.exchange import Exchange
from waybill.producers.endpoint.problems import Problem
from waybill.producers.endpoint.seldom import warn_seldom
from waybill.producers.pinning import Pinned
from waybill.producers.request_writer import RequestWriter

JSON = (("content-type", "application/json"),)
CHECK_PAGE = "Run `waybill check --page` on the page that has this form."


class Responder:
    def __init__(self, writer: RequestWriter) -> None:
        self._writer = writer
        settings = writer.pinner.settings
        phone = settings.intake.emergency_phone
        self._phone = "" if phone == SAMPLE_PHONE and settings.is_live else phone
        self._allowed_origins = settings.intake.allowed_origins
        self._statuses = {name: form.success_status for name, form in settings.forms.items()}

    def thank(self, exchange: Exchange, fields: Fields, pinned: Pinned, *, formspree: bool) -> None:
        event, missing = pinned.request.event, pinned.request.content.not_received
        answer: dict[str, object] = {"id": event.delivery_id, "queue": event.queue}
        browser = is_browser(exchange)
        if browser or formspree:
            onward = self._onward(exchange, event.form, fields)
            thanks = pages.Thanks(event.delivery_id, event.reference, pinned.urgent, onward)
            # Their own page would not say to phone, or give the reference to quote.
            page = onward if onward and not (pinned.urgent or missing) else self._link(event.form, thanks)
            if browser:
                self._show(exchange, page, thanks, missing)
                return
            answer |= {"ok": True, "next": page}
        if missing:
            answer["files_not_received"] = missing
        headers = (*JSON, (REFERENCE_HEADER, event.reference))
        exchange.answer(self._statuses[event.form], headers, msgspec.json.encode(answer))

    def follow_link(self, exchange: Exchange) -> bool:
        """Shows the thank-you page, if the request's link is one that was issued."""
        thanks = _thanks_in(exchange.scope.query_string, self._writer.control_state.signing_keys)
        if thanks:
            exchange.answer(200, pages.HEADERS, pages.thanks_page(thanks, self._phone))
        return thanks is not None

    def refuse(self, exchange: Exchange, problem: Problem, typed: pages.Typed | None = None) -> None:
        if is_browser(exchange):
            page = pages.problem_page(problem, typed, self._phone)
            exchange.answer(problem.status, [*pages.HEADERS, *problem.headers], page)
        else:
            headers = [("content-type", "application/problem+json"), *problem.headers]
            exchange.answer(problem.status, headers, problem.encode())

    def next_page(self, exchange: Exchange, wanted: str) -> str:
        return next_page(exchange, wanted, self._allowed_origins)

    def _onward(self, exchange: Exchange, form: str, fields: Fields) -> str:
        wanted = next_field(flatten(fields))
        page = self.next_page(exchange, wanted)
        if wanted and not page:
            warn_seldom("page_fault", form=form, fault="NEXT_IGNORED", advice=CHECK_PAGE)
        return page

    def _show(self, exchange: Exchange, page: str, thanks: pages.Thanks, missing: tuple[str, ...]) -> None:
        """A file's name is the visitor's own text, which has no place in a link."""
        if missing:
            exchange.answer(200, pages.HEADERS, pages.thanks_page(thanks, self._phone, missing))
        else:
            exchange.answer(303, [("location", page)])

    def _link(self, form: str, thanks: pages.Thanks) -> str:
        keys = self._writer.control_state.signing_keys
        token = sign(keys, f"thanks {thanks.id}", msgspec.msgpack.encode(thanks[1:]))
        return f"/forms/{form}/thanks?receipt={token}&ref={thanks.id}"


def _thanks_in(query: str, keys: Mapping[str, SigningKey]) -> pages.Thanks | None:
    given = {name: values[0] for name, values in parse_qs(query).items()}
    delivery_id = given.get("ref", "")
    payload = verified(keys, f"thanks {delivery_id}", given.get("receipt", ""))
    return pages.Thanks(delivery_id, *msgspec.msgpack.decode(payload)) if payload else None
