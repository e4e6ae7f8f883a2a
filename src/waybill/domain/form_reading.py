"""Reading a form's fields: which of them staff see, who the visitor is, and the subject that it asks for."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from waybill.domain.content import Content, Field, File
from waybill.domain.headers import MAX_SUBJECT_LENGTH, display_name, one_line, parse_mailbox, visible
from waybill.domain.hidden import HIDDEN, HONEYPOT
from waybill.domain.nesting import ADDRESS_FIELDS, NAME_FIELDS, Aliased, unwrapped
from waybill.domain.routing import Answers
from waybill.domain.spelling import fold
from waybill.errors import SubmissionError

_UNTICKED = ["false"]  # what a script sends for a checkbox
_PLACEHOLDER = re.compile(r"\{\{([^{}]+)\}\}")


class Reading(NamedTuple):
    content: Content
    answers: Answers
    honeypot: bool


def read_form(
    fields: Sequence[Field], files: tuple[File, ...], not_received: tuple[str, ...] = ()
) -> Reading:
    """Parts the fields that staff see from those that steer the email."""
    shown, answers = _sorted_out(fields)
    if not (files or not_received or any(field.value.strip() for field in shown)):
        raise SubmissionError("The form is empty. Fill in at least one field.")
    honeypot = answers.pop(HONEYPOT, _UNTICKED) != _UNTICKED
    name, address = _visitor(answers)
    subject = (answers.get("_subject") or answers.get("subject") or ("",))[0]
    if "{{" in subject and len(subject) <= MAX_SUBJECT_LENGTH:
        template, subject = subject, _filled_in(subject, shown)
        shown = [Field(field.name, subject) if field.value.strip() == template else field for field in shown]
    content = Content(
        fields=tuple(shown),
        files=files,
        reply_to=address,
        reply_name=display_name(name),
        subject=one_line(subject, MAX_SUBJECT_LENGTH) if subject else "",
        not_received=not_received,
    )
    return Reading(content, answers, honeypot)


def _sorted_out(fields: Sequence[Field]) -> tuple[list[Field], dict[str, list[str]]]:
    """The fields to show, and every answer by its folded name."""
    shown = []
    answers: dict[str, list[str]] = {}
    plain_names = _plain_names(fields)
    for field in fields:
        name = fold(field.name)
        if name in plain_names:
            name = plain_names[name]
        if value := field.value.strip():
            answers.setdefault(name, []).append(value)
        if name not in HIDDEN:
            # Forms often give `_replyto` to the box that the visitor types in, so its value must show.
            shown.append(Field("Reply to", field.value) if name == "_replyto" else field)
    return shown, Aliased(answers, plain_names) if plain_names else answers


def _plain_names(fields: Sequence[Field]) -> dict[str, str]:
    for field in fields:
        if "[" in field.name or "." in field.name:
            return unwrapped([field.name for field in fields])
    return {}


def _filled_in(subject: str, shown: Sequence[Field]) -> str:
    """Formspree's `{{ name }}`. A value goes in as text, and braces that name no field stay as they are."""
    values = _sorted_out(shown)[1]
    blank = {fold(field.name) for field in shown} | {*_plain_names(shown).values()}

    def value(placeholder: re.Match[str]) -> str:
        name = fold(placeholder[1])
        name = "replyto" if name == "_replyto" else name
        given = values.get(name, [] if name in blank else [placeholder[0]])
        return ", ".join(given)[:MAX_SUBJECT_LENGTH]

    return one_line(_PLACEHOLDER.sub(value, subject), MAX_SUBJECT_LENGTH)


def next_field(fields: Sequence[Field]) -> str:
    return _sorted_out(fields)[1].get("_next", [""])[0]


def unusable_address(content: Content) -> str:
    """What the visitor gave as their address, if mail cannot reach it."""
    if content.reply_to:
        return ""
    names = fold(" ".join([field.name for field in content.fields]))
    if "email" not in names and "replyto" not in names:  # spares a backlog's emails the work below
        return ""
    answers = _sorted_out(content.fields)[1]
    typed = next((answers[field][0] for field in ADDRESS_FIELDS if field in answers), "")
    return "" if _visitor(answers)[1] else one_line(typed, 100)


def written_from(content: Content, address: str) -> bool:
    """Whether the visitor gave this address, in lower case, as their own. In a form with no field that is
    known to be for that, it is any field that holds the address alone."""
    if own := content.reply_to or _visitor(_sorted_out(content.fields)[1])[1]:
        return own.lower() == address
    values = [visible(field.value) for field in content.fields]
    return any((parse_mailbox(value)[1] or value).lower() == address for value in values if "@" in value)


def _visitor(answers: Answers) -> tuple[str, str]:
    for field in ADDRESS_FIELDS:
        for value in answers.get(field, ()):
            name, address = parse_mailbox(value)
            if address:
                return name or _name(answers), address
    return _name(answers), ""


def _name(answers: Answers) -> str:
    for field in NAME_FIELDS:
        if field in answers:
            return answers[field][0]
    return " ".join([answers[field][0] for field in ("firstname", "lastname") if field in answers])
