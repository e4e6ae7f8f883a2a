"""From a template revision and a delivery to an email. The same inputs always give the same bytes."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, tzinfo
from functools import lru_cache, partial
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from minijinja import Environment, TemplateError
from msgspec.structs import replace

from waybill.domain import notes
from waybill.domain.attaching import FilePlan, Terms, plan_files
from waybill.domain.content import Content, Email, Field, Message
from waybill.domain.control import TemplateRevision
from waybill.domain.events import TO_VISITOR, DeliveryRequested
from waybill.domain.headers import MAX_SUBJECT_LENGTH, one_line, reply_header
from waybill.domain.links import ack_url
from waybill.domain.notices import notice, received_at
from waybill.domain.spelling import fold
from waybill.errors import WaybillError

MAX_EMAIL_BYTES = 3 * 1024 * 1024
"""Well above what the largest form comes to when every character of it is escaped."""

_FUEL = 200_000
_ENTRY = ""
_FILE_MARK = re.compile(r"\n\{#== file (.+) ==#\}\n")
_LAST_MINUTE = 4_000_000_000
_NO_LINKS = Terms()
_NO_FILES = FilePlan()
_find_right_to_left = re.compile(r"[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]").search


Draft = tuple[str, str, str]
"""The subject, text and HTML as the template gives them, before Waybill adds its own notes."""


class RenderError(WaybillError):
    """Its message says where and of what kind. The engine's own can quote a value."""


def bundle(source: str, others: Mapping[str, str]) -> str:
    """One text that holds a template and the files that it extends, includes or imports."""
    return source + "".join(f"\n{{#== file {name} ==#}}\n{text}" for name, text in sorted(others.items()))


class Part:
    """The subject, the text or the HTML, from its bundle."""

    def __init__(self, bundled: str, *, html: bool, trial: bool = False) -> None:
        """A trial, on a sample, refuses unknown variables and explains its errors in full."""
        source, *rest = _FILE_MARK.split(bundled)
        self.sources = {_ENTRY: source, **dict(zip(rest[::2], rest[1::2], strict=True))}
        self.engine = Environment(
            templates=self.sources,
            debug=trial,
            fuel=_FUEL,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_escape_callback=lambda _: "html" if html else False,
            undefined_behavior="strict" if trial else "chainable",
        )
        self.engine.remove_global("debug")
        self.render = partial(self.engine.render_template, _ENTRY)


class Renderer:
    """Keep one for each revision: it compiles at first use."""

    def __init__(self, revision: TemplateRevision) -> None:
        self._revision = revision
        self._subject = Part(revision.subject, html=False).render
        self._text = Part(revision.text, html=False).render
        self._html = Part(revision.html, html=True).render

    def render(
        self,
        pinned: DeliveryRequested,
        content: Content,
        terms: Terms = _NO_LINKS,
        *,
        possible_repeat: bool = False,
    ) -> Email:
        """The email's `files` are those to attach. Its text accounts for the rest."""
        return self.finish(self.draft(pinned, content), pinned, content, terms, possible_repeat)

    def draft(self, pinned: DeliveryRequested, content: Content) -> Draft:
        """A blank part is left out, or a reader might show it in place of the other."""
        if content.message:
            return content.subject, content.message.text, content.message.html
        values = (receipt_variables if pinned.cause in TO_VISITOR else variables)(pinned, content)
        try:
            subject, text, html = self._subject(**values), self._text(**values), self._html(**values)
        except TemplateError as error:
            raise self._error(f"{error.kind} at line {error.line}") from None
        except Exception as error:  # from a method of a string that the template called
            raise self._error(type(error).__name__) from None
        if len(text) + len(html) > MAX_EMAIL_BYTES // 4 and len((text + html).encode()) > MAX_EMAIL_BYTES:
            raise self._error("the email is too large")
        return subject, "" if text.isspace() else text, "" if html.isspace() else html

    def finish(
        self, draft: Draft, pinned: DeliveryRequested, content: Content, terms: Terms, possible_repeat: bool
    ) -> Email:
        if content.message:
            email = _as_given(draft, pinned, content, content.message)
        elif pinned.cause in TO_VISITOR:
            email = _to_visitor(draft, pinned, content)
        elif terms.is_email:
            email = self._to_staff(draft, pinned, content, terms, possible_repeat)
        else:
            email = _to_channel(draft, pinned, content, terms, possible_repeat)
        if not terms.is_email and email.variables is None:  # its queue's provider has changed since
            raise RenderError("Only an email provider can send a receipt or a program's email.")
        return _redirected(email, terms.redirect_to) if terms.redirect_to else email

    def _to_staff(
        self, draft: Draft, pinned: DeliveryRequested, content: Content, terms: Terms, repeat: bool
    ) -> Email:
        subject, text, html = draft
        plan = _NO_FILES
        if content.files:
            plan = plan_files(content.files, terms.max_email_bytes, len((text + html).encode()))
            if plan.attached != content.files:  # so that the template lists only what is attached
                subject, text, html = self.draft(pinned, replace(content, files=plan.attached))
        if not (text or html):  # the template has nothing to say about this form
            text = "\n\n".join([f"{field.name}: {field.value}" for field in content.fields]) + "\n"
        reply_to = reply_header(content.reply_name, content.reply_to)
        above = notes.warnings(pinned, possible_repeat=repeat)
        if not reply_to:
            above += notes.without_reply_to(content)
        below = (
            notes.about_files(pinned, content, plan, terms) if content.files or content.not_received else []
        )
        link = _ack_url(pinned, terms)
        return Email(
            delivery_id=pinned.delivery_id,
            to=pinned.recipients,
            subject=_subject_line(notes.subject_marks(pinned, possible_repeat=repeat) + subject),
            text=text and notes.add_to_text(text, above, below, pinned.reference, link),
            html=html and notes.add_to_html(html, above, below, pinned.reference, link),
            reply_to=reply_to,
            files=plan.attached,
        )

    def _error(self, fault: str) -> RenderError:
        return RenderError(f"The template {self._revision.name} ({self._revision.revision}) failed: {fault}.")


def _to_channel(
    draft: Draft, pinned: DeliveryRequested, content: Content, terms: Terms, repeat: bool
) -> Email:
    """A webhook or a text message has the template's subject, and its provider lays out the rest."""
    subject = _subject_line(notes.subject_marks(pinned, possible_repeat=repeat) + draft[0])
    files = notes.linked_files(pinned, plan_files(content.files, 0, 0).linked, terms)
    warnings = notes.warnings(pinned, possible_repeat=repeat)
    return Email(
        delivery_id=pinned.delivery_id,
        to=pinned.recipients,
        subject=subject,
        text="",
        html="",
        variables=notice(pinned, content, subject, warnings, files, _ack_url(pinned, terms)),
    )


def _to_visitor(draft: Draft, pinned: DeliveryRequested, content: Content) -> Email:
    subject, text, html = draft
    return Email(
        delivery_id=pinned.delivery_id,
        to=(content.reply_to,),
        subject=_subject_line(subject),
        text=text if text or html else f"Your reference is {pinned.reference}\n",
        html=html,
    )


def _as_given(draft: Draft, pinned: DeliveryRequested, content: Content, message: Message) -> Email:
    subject, text, html = draft
    return Email(
        delivery_id=pinned.delivery_id,
        to=message.to,
        subject=subject,
        text=text,
        html=html,
        files=content.files,
        message=replace(message, text="", html=""),  # or a frozen request would hold them twice
    )


def _redirected(email: Email, address: str) -> Email:
    message = email.message and replace(email.message, to=(address,), cc=(), bcc=())
    return replace(email, to=(address,), message=message)


def _subject_line(text: str) -> str:
    return one_line(text, MAX_SUBJECT_LENGTH) or "(no subject)"


def _ack_url(pinned: DeliveryRequested, terms: Terms) -> str:
    return (
        ack_url(terms.public_url, terms.keys, pinned, terms.shard, terms.now)
        if terms.has_links and terms.may_answer
        else ""
    )


def receipt_variables(pinned: DeliveryRequested, content: Content) -> dict[str, Any]:
    """Nothing that the visitor wrote, so that no template can make a receipt carry a stranger's words."""
    site = _ByName(content.fields)
    return {
        "cause": pinned.cause,
        "short_reference": pinned.reference or pinned.case,
        "received": _received(received_at(pinned) // 60_000, pinned.timezone),
        "form": pinned.form,
        "promise": site["promise"],
        "emergency_phone": site["emergency_phone"],
    }


def variables(pinned: DeliveryRequested, content: Content) -> dict[str, Any]:
    """All that a template for staff can see. Tuples, so that it can change nothing."""
    return {
        "reference": pinned.delivery_id,
        "short_reference": pinned.reference,
        "received": _received(received_at(pinned) // 60_000, pinned.timezone),
        "form": pinned.form,
        "queue": pinned.queue,
        "owner": pinned.owner,
        "rule": pinned.rule,
        "suspect": pinned.suspect and notes.spam_check(pinned),
        "forwarded_from": pinned.forwarded_from and notes.forwarded_from(pinned),
        "cause": pinned.cause,
        "subject": content.subject,
        "visitor": content.reply_name,
        "reply_to": content.reply_to,
        "fields": tuple([(field.name, field.value) for field in content.fields]),
        "field": _ByName(content.fields),
        "files": tuple([(file.filename, file.size) for file in content.files]) if content.files else (),
        "right_to_left": _has_right_to_left(content.fields),
    }


def _has_right_to_left(fields: tuple[Field, ...]) -> bool:
    for field in fields:  # noqa: SIM110 (a generator would cost twice as much, for every email)
        if not field.value.isascii() and _find_right_to_left(field.value):
            return True
    return False


@lru_cache(maxsize=64)
def _received(minute: int, timezone: str) -> str:
    moment = datetime.fromtimestamp(min(max(minute, 0), _LAST_MINUTE) * 60, _zone(timezone))
    return moment.strftime("%Y-%m-%d %H:%M %Z")


def _zone(name: str) -> tzinfo:
    """Any producer can write a request, and not all name a zone. The time always says which it is in."""
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return UTC


class _ByName:
    """`field.unit_number`, or `field["Unit number"]`. It does no work unless a template asks."""

    __slots__ = ("_fields",)

    def __init__(self, fields: tuple[Field, ...]) -> None:
        self._fields = fields

    def __getitem__(self, name: object) -> str:
        if not isinstance(name, str):
            raise IndexError
        wanted = fold(name)
        return ", ".join([field.value for field in self._fields if fold(field.name) == wanted])

    def __repr__(self) -> str:
        """The default holds an address in memory, which would differ from one rendering to the next."""
        return ""
