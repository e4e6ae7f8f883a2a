"""Numbered contact forms. The number travels in the message, where the provider finds it."""

import json
import random
import re
from collections.abc import Sequence
from urllib.parse import urlencode

Fields = dict[str, str]

MARKER = re.compile(rb"ZU(\d{9})")  # no id holds a U
KINDS = ("small", "large", "mixed")
QUEUES = ("emergency", "maintenance", "leasing", "accounting", "review")
SENDER_KEY = "the-key-of-the-benchmark-s-own-program"

_SLOT = "ZU#########"
_WORDS = {"small": 54, "large": 3_570, "huge": 34_500, "mixed": 30}
_LATIN = (
    "the kitchen tap has been dripping since Monday and water is pooling under sink please could someone "
    "come round this week I am home after five heating in bedroom makes a noise window does not close "
    "lease renewal parking space deposit invoice neighbour stairs light door key thanks, isn't flat 4B &"
)
_NON_LATIN = (
    "кран на кухне течёт с понедельника 厨房的 水龙头 一直在 漏水 الصنبور يسرب الماء منذ "
    "台所の 蛇口が 漏れています η βρύση στάζει नल टपक रहा है 수도꼭지가 샙니다 🚰"
)


def _variant(kind: str, index: int, categories: Sequence[str]) -> Fields:
    chance = random.Random(index)
    words = (_NON_LATIN if kind == "mixed" else _LATIN).split()
    return {
        "name": " ".join(chance.choices(words[:12], k=2)).title(),
        "email": f"tenant{index}@example.com",
        "category": categories[index % len(categories)],
        "message": " ".join([_SLOT, *chance.choices(words, k=_WORDS[kind])]),
    }


def _request(fields: Fields) -> bytes:
    """A whole HTTP request, with a slot for the number."""
    body = urlencode(fields, safe="#").encode()
    head = (
        b"POST /forms/contact HTTP/1.1\r\nHost: 127.0.0.1\r\nAccept: application/json\r\n"
        b"Content-Type: application/x-www-form-urlencoded\r\nContent-Length: %d\r\n\r\n" % len(body)
    )
    return head + body


def _email_request(fields: Fields) -> bytes:
    """The same for the send API. Its idempotency key is the number too."""
    text = fields["message"]
    email = {"from": "app@example.com", "to": [fields["email"]], "subject": fields["name"]}
    body = json.dumps(email | {"text": text, "html": f"<p>{text}</p>"}).encode()
    head = (
        b"POST /emails HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer %b\r\nIdempotency-Key: %b\r\n"
        b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    ) % (SENDER_KEY.encode(), _SLOT.encode(), len(body))
    return head + body


class Forms:
    """Hands out forms numbered from 0, so `issued` is also how many emails are owed."""

    def __init__(self, kind: str, *categories: str, send_api: bool = False) -> None:
        self.issued = 0
        categories = categories or (QUEUES if kind == "mixed" else ("maintenance",))
        count = 100 if kind == "huge" else 1_000
        self._variants = [_variant(kind, index, categories) for index in range(count)]
        self._requests = list(map(_email_request if send_api else _request, self._variants))

    def next_fields(self) -> Fields:
        number = self._next_number()
        fields = self._variants[number % len(self._variants)]
        return fields | {"message": fields["message"].replace(_SLOT, f"ZU{number:09d}")}

    def next_request(self) -> bytes:
        number = self._next_number()
        return self._requests[number % len(self._variants)].replace(_SLOT.encode(), b"ZU%09d" % number)

    def _next_number(self) -> int:
        self.issued += 1
        return self.issued - 1
