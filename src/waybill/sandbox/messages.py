"""Requests and replies as plain values."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import msgspec

Ending = Literal["whole", "drop", "hang", "drip", "truncate", "huge"]


class Request(msgspec.Struct):
    method: str
    path: str
    headers: Mapping[str, str] = {}
    body: bytes = b""

    def __post_init__(self) -> None:
        self.headers = {name.lower(): value for name, value in self.headers.items()}

    @property
    def key(self) -> str | None:
        return self.headers.get("idempotency-key") if self.method == "POST" else None


class Reply(msgspec.Struct, frozen=True):
    """Header names are lower case. `ending` says what the connection does with the reply."""

    status: int
    headers: Mapping[str, str] = {}
    body: bytes = b""
    ending: Ending = "whole"

    @property
    def json(self) -> Any:
        return msgspec.json.decode(self.body)

    def with_headers(self, headers: Mapping[str, str]) -> Self:
        return msgspec.structs.replace(self, headers={**self.headers, **headers})


def json_reply(status: int, value: object) -> Reply:
    return Reply(status, {"content-type": "application/json; charset=utf-8"}, msgspec.json.encode(value))


class Problem(msgspec.Struct, frozen=True):
    """A refusal, in the provider's words."""

    status: int
    name: str
    message: str

    def reply(self) -> Reply:
        return json_reply(
            self.status, {"statusCode": self.status, "name": self.name, "message": self.message}
        )
