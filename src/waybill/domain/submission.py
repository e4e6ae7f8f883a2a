"""What a producer hands over, and how that becomes a delivery's content."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, time
from numbers import Number
from os import PathLike
from typing import IO, Any, NamedTuple
from uuid import UUID

from msgspec import Struct

from waybill.domain.content import Content, Field, File
from waybill.domain.headers import MAX_SUBJECT_LENGTH, display_name, one_line, parse_mailbox, visible
from waybill.domain.hidden import HIDDEN, HONEYPOT
from waybill.domain.nesting import ADDRESS_FIELDS, NAME_FIELDS, Aliased, unwrapped
from waybill.domain.routing import Answers
from waybill.domain.spelling import fold
from waybill.errors import SubmissionError, TooLargeError

MAX_FIELDS = 500
MAX_NAME_LENGTH = 500
MAX_VALUE_LENGTH = 200_000
MAX_DEPTH = 8
MAX_TEXT_BYTES = 256 * 1024
MAX_FILES = 20
MAX_FILE_BYTES = 200_000_000
"""Of all a form's files together: enough for a phone's video. What a provider will not take goes as links."""

_UNTICKED = ["false"]  # what a script sends for a checkbox
_NOT_FIELDS = "A submission's fields must be a dict, or a list of (name, value) pairs."
_PLACEHOLDER = re.compile(r"\{\{([^{}]+)\}\}")

Fields = Mapping[str, Any] | Iterable[tuple[str, Any]]


class Upload(NamedTuple):
    """A file that is not at a path: its bytes, or a file object open for reading them."""

    filename: str
    data: bytes | IO[bytes]
    content_type: str = ""


Attachment = File | Upload | PathLike[str] | str


class Submission(Struct, frozen=True):
    """One filled-in form. Submissions with the same `key` within 24 hours are one delivery."""

    fields: Fields
    files: Sequence[Attachment] = ()
    key: str | None = None
    send_at: datetime | None = None
    suspect: str = ""  # the name of a spam check that it tripped
    not_received: tuple[str, ...] = ()  # files that were chosen and could not be taken, each with why


class Receipt(Struct, frozen=True, gc=False):
    """Kafka holds the submission. `id` is its reference."""

    id: str
    queue: str


class Reading(NamedTuple):
    content: Content
    answers: Answers
    honeypot: bool


class _Object(list[tuple[str, Any]]):
    """A JSON object, with any names that it repeats."""


_JSON = json.JSONDecoder(
    object_pairs_hook=_Object, parse_float=str, parse_int=str, parse_constant=str, strict=False
)


def parse_json(text: str) -> Fields:
    """Keeps repeated names, and numbers as they were written."""
    try:
        parsed = _JSON.decode(text)
    except json.JSONDecodeError as error:
        raise SubmissionError(f"The JSON is malformed at character {error.pos + 1}: {error.msg}.") from None
    except RecursionError:
        raise TooLargeError(f"The JSON is nested more than {MAX_DEPTH} deep.") from None
    if not isinstance(parsed, _Object):
        raise SubmissionError('The JSON must be an object of fields, like {"message": "..."}.')
    return parsed


def flatten(fields: Fields) -> list[Field]:
    """Every value in order, as text. A list repeats its name, and an object's names are joined with dots."""
    flat: list[Field] = []
    for pair in _pairs(fields):
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:
            raise SubmissionError(_NOT_FIELDS)
        _add(flat, str(pair[0]).removesuffix("[]"), pair[1], 1)
    return flat


def _pairs(fields: Any) -> Iterable[tuple[Any, Any]]:
    if type(fields) is dict:
        return fields.items()
    if isinstance(fields, list):
        return fields
    if hasattr(fields, "getlist"):  # a web framework's form, whose items() keeps one value of each name
        return [(name, value) for name in fields for value in fields.getlist(name)]
    if isinstance(fields, Mapping):
        return fields.items()
    if isinstance(fields, str | bytes) or not isinstance(fields, Iterable):
        raise SubmissionError(_NOT_FIELDS)
    return fields


def _add(flat: list[Field], name: str, value: Any, depth: int) -> None:
    if len(name) > MAX_NAME_LENGTH:
        raise _past_limit(name, f"has a name of more than {MAX_NAME_LENGTH} characters")
    if type(value) is not str:
        if isinstance(value, Mapping | list | tuple) and value:
            _add_nested(flat, name, value, depth)
            return
        value = _as_text(name, value)
    if len(value) > MAX_VALUE_LENGTH:
        raise _past_limit(name, f"is longer than {MAX_VALUE_LENGTH:,} characters")
    if len(flat) == MAX_FIELDS:
        raise TooLargeError(f"The form has more than {MAX_FIELDS} fields.")
    flat.append(Field(name, value.replace("\r\n", "\n") if "\r" in value else value))


def _add_nested(flat: list[Field], name: str, value: Any, depth: int) -> None:
    if depth == MAX_DEPTH:
        raise _past_limit(name, f"is nested more than {MAX_DEPTH} deep")
    if isinstance(value, Mapping | _Object):
        for inner, item in _pairs(value):
            _add(flat, f"{name}.{inner}", item, depth + 1)
    else:
        for number, item in enumerate(value, 1):
            nested = isinstance(item, Mapping | list | tuple)
            _add(flat, f"{name}.{number}" if nested else name, item, depth + 1)


def _as_text(name: str, value: object) -> str:
    if value is None or isinstance(value, Mapping | list | tuple):
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Number | date | time | UUID):
        return str(value)
    raise _refusal(SubmissionError, name, f"holds {type(value).__name__}, not text; pass files as files")


def text_bytes(fields: Sequence[Field]) -> bytes:
    """Names and values in UTF-8 with NULs between, which no other fields give. Refuses what is not text."""
    joined = "\0".join([f"{field.name}\0{field.value}" for field in fields])
    try:
        encoded = joined.encode()
    except UnicodeEncodeError:
        encoded = b""
    if fields and encoded.count(0) != 2 * len(fields) - 1:
        name = next(field.name for field in fields if not is_text(field.name + field.value))
        raise _refusal(SubmissionError, name, "holds a NUL or half of a character, which is not text")
    if len(encoded) > MAX_TEXT_BYTES:
        longest = max(fields, key=lambda field: len(field.value))
        raise _past_limit(longest.name, f"takes the form's text past {MAX_TEXT_BYTES // 1024} KiB")
    return encoded


def is_text(text: str) -> bool:
    return "\0" not in text and text.encode(errors="replace").decode() == text


def check_files(count: int, size: int) -> None:
    if count > MAX_FILES:
        raise TooLargeError(f"A form can have {MAX_FILES} files at most.")
    if size > MAX_FILE_BYTES:
        raise TooLargeError(f"A form's files can come to {MAX_FILE_BYTES // 1_000_000} MB at most.")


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


def _past_limit(name: str, fault: str) -> SubmissionError:
    return _refusal(TooLargeError, name, fault)


def _refusal(kind: type[SubmissionError], name: str, fault: str) -> SubmissionError:
    printable = name[:MAX_NAME_LENGTH].encode(errors="replace").decode()
    return kind(f'The field "{one_line(printable, 60)}" {fault}.', printable)
