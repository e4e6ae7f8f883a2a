"""The kinds of value that settings are made of."""

import re
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PlainSerializer

from waybill.domain.headers import ascii_address

T = TypeVar("T")

_UNITS_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1_000, "ms": 1}


def parse_duration(value: object) -> int:
    found = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*", str(value), re.IGNORECASE)
    if found is None:
        raise ValueError(f"{value!r} is not a duration; write it like 500ms, 2s, 30m, 4h or 14d")
    return round(float(found[1]) * _UNITS_MS[found[2].lower()])


def format_duration(ms: int) -> str:
    return next(f"{ms // size}{unit}" for unit, size in _UNITS_MS.items() if ms % size == 0)


def split_listen(listen: str) -> tuple[str, int]:
    host, _, port = listen.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"{listen!r} is not an address to listen on; write it like 127.0.0.1:8080")
    return host.strip("[]"), int(port)


def local_address(listen: str) -> str:
    """Where a client on this machine reaches a listener."""
    host, port = split_listen(listen)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _listen(listen: str) -> str:
    split_listen(listen)
    return listen


def _name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
        raise ValueError(f"{name!r} is not a usable name; use lower-case letters, digits, - and _")
    return name


def _positive(ms: int) -> int:
    if ms <= 0:
        raise ValueError("it must be longer than zero")
    return ms


def _address(text: str) -> str:
    if address := ascii_address(text.strip()):
        return address
    raise ValueError(f"{text!r} is not one email address; write it like team@example.com")


Duration = Annotated[int, BeforeValidator(parse_duration), PlainSerializer(format_duration)]
"""Written like `30m`; held as milliseconds."""

PositiveDuration = Annotated[Duration, AfterValidator(_positive)]
Several = Annotated[list[T], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
"""A list, of which a lone string is the one item."""

Address = Annotated[str, AfterValidator(_address)]
OptionalAddress = Annotated[str, AfterValidator(lambda text: text and _address(text))]
Listen = Annotated[str, AfterValidator(_listen)]
Name = Annotated[str, AfterValidator(_name)]


class Section(BaseModel):
    """A field's docstring is its entry in the settings reference. Only the reference reads it, since that
    means parsing the source."""

    model_config = ConfigDict(extra="forbid", frozen=True)
