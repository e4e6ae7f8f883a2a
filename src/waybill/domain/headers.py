"""Making a visitor's text fit for a mail header."""

import re

from emval import EmailValidator

MAX_SUBJECT_LENGTH = 200

_MAX_NAME_LENGTH = 64
_MAX_MAILBOX_LENGTH = 512
_VALIDATOR = EmailValidator(
    allow_smtputf8=False,
    deliverable_address=False,
    allowed_special_domains=["test", "local", "localhost", "invalid"],
)
# Controls, and the marks that reverse the direction of the text after them.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# What a phone or a word processor puts round pasted text: soft hyphens, joiners and marks of direction.
_INVISIBLE = re.compile(r"[\xad\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]")
_NAMED = re.compile(r"(.*)<([^<>]*)>", re.DOTALL)
_PLAIN_ADDRESS = re.compile(r"[\w.!#$%&'*+/=?^`{|}~-]{1,64}@[\w.-]{1,253}", re.ASCII)
_AWKWARD_IN_NAME = re.compile(r'["\\<>]')


def ascii_address(text: str) -> str:
    """The address with its domain in ASCII, or "" if it is not one."""
    try:
        return _VALIDATOR.validate_email(text).ascii_email or ""
    except (SyntaxError, ValueError):
        return ""


def visible(text: str) -> str:
    """An address as its writer saw it."""
    return (text if text.isascii() else _INVISIBLE.sub("", text).replace("\uff20", "@")).strip()


def parse_mailbox(text: str) -> tuple[str, str]:
    """The name and address in `Ann <ann@example.com>` or a bare address; empty if mail cannot reach it."""
    if len(text := visible(text).rstrip(".,;")) > _MAX_MAILBOX_LENGTH:
        return "", ""
    named = _NAMED.fullmatch(text) if text.endswith(">") else None
    name, typed = (named[1].strip(), named[2].strip()) if named else ("", text)
    address = ascii_address(typed.removeprefix("mailto:"))
    return (name, address) if "." in address.rpartition("@")[2] else ("", "")


def one_line(text: str, limit: int) -> str:
    if not text.isprintable():
        text = _UNSAFE.sub(" ", text)
    # Mail software decodes `=?charset?...?=` in a header, and what comes out could be a line break.
    line = " ".join(text.split()).replace("=?", "= ?")
    return line if len(line) <= limit else line[: limit - 1] + "…"


def display_name(name: str) -> str:
    """Empty for one that could pass for an address."""
    return "" if "@" in name else one_line(_AWKWARD_IN_NAME.sub(" ", name), _MAX_NAME_LENGTH)


def reply_header(name: str, address: str) -> str:
    """Trusts neither part, since any program may write to `requests`."""
    if not _PLAIN_ADDRESS.fullmatch(address) or "=?" in address:
        return ""
    shown = display_name(name)
    return f'"{shown}" <{address}>' if shown else address
