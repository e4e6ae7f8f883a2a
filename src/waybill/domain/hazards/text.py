"""Cutting what a visitor wrote into passages of plain words."""

import re
from collections.abc import Callable
from typing import TypeVar
from unicodedata import category, combining, normalize

K = TypeVar("K")
V = TypeVar("V")

Passage = list[str]

LONGEST_WORD = 30
_LONGEST_PASSAGE = 26
_WINDOW, _STEP = 20, 14
_REMEMBERED = 25_000
_LINK = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w.-]+|(?:https?://|www\.)\S+")
_SPECIAL = {
    **dict.fromkeys(".!;\n。।", "\n"),
    **dict.fromkeys("'’‘`´\u00ad\u200b\u200c\u200d\ufeff", ""),
    "?": "?",
    "؟": " ?\n",
    "？": " ?\n",
    "ł": "l",
    "ı": "i",
    "đ": "d",
    "œ": "oe",
    "ة": "ه",
}


class Memo(dict[K, V]):
    """A bounded cache. A hit is a plain look-up, which is twice as quick as `lru_cache`."""

    def __init__(self, compute: Callable[[K], V], keep: Callable[[K], bool] = lambda _: True) -> None:
        self._compute = compute
        self._keep = keep

    def __missing__(self, key: K) -> V:
        if len(self) >= _REMEMBERED:
            self.clear()
        value = self._compute(key)
        if self._keep(key):
            self[key] = value
        return value


def _plain_character(code: int) -> str | None:
    character = chr(code)
    if character in _SPECIAL:
        return _SPECIAL[character] or None
    if "\u3040" <= character <= "\u9fff":  # kana and Han have no spaces, so each is taken as a word
        return f" {character} "
    parts = [part for part in normalize("NFKD", character).casefold() if not combining(part)]
    kept = [_SPECIAL.get(part, part if category(part)[0] in "LMN" else " ") for part in parts]
    return normalize("NFC", "".join(kept))


_PLAIN = Memo(_plain_character)
_PLAIN_ASCII = bytes(ord(_plain_character(code) or " ") for code in range(128)) + bytes(range(128, 256))
_DROPPED_ASCII = bytes(code for code in range(128) if not _plain_character(code))
_BEYOND_ASCII = re.compile(r"[^\0-\x7f][^a-zA-Z]*")


def plain(text: str) -> str:
    """In lower case, a sentence to a line, without accents, links, addresses or any punctuation but `?`."""
    if "@" in text or "://" in text or "www." in text:
        text = _LINK.sub(" ", text)
    text = text.replace("’", "").replace("?", " ?\n")
    # Bytes are translated many times as fast, and most text has few characters that are not ASCII.
    if not text.isascii():
        text = _BEYOND_ASCII.sub(lambda run: run[0].translate(_PLAIN), text)
    return text.encode().translate(_PLAIN_ASCII, _DROPPED_ASCII).decode()


def passages(plain_text: str) -> list[Passage]:
    """Its sentences, each once. One that runs on is cut into windows that overlap."""
    found = []
    for line in dict.fromkeys(map(str.strip, plain_text.split("\n"))):
        words = line.split()
        if len(words) > _LONGEST_PASSAGE:
            found += [
                words[start : start + _WINDOW] for start in range(0, len(words) - _WINDOW + _STEP, _STEP)
            ]
        elif words:
            found.append(words)
    return found
