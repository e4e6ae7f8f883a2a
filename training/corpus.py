"""The model-labelled messages, and the altered copies that training adds to them."""

import re
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

FOLDER = Path(__file__).parent
ORDINARY, LOOKALIKE = "ordinary", "lookalike"


class Message(NamedTuple):
    label: str  # a kind of hazard, or one of the two above
    language: str
    text: str

    @property
    def is_emergency(self) -> bool:
        return self.label not in (ORDINARY, LOOKALIKE)


def read(*paths: Path) -> list[Message]:
    return [Message(*line.split("\t")) for path in paths for line in path.read_text("utf-8").splitlines()]


def altered(messages: list[Message], chance: Random) -> Iterator[Message]:
    """Each one mistyped, and each among ordinary ones, with and without full stops."""
    fillers: dict[str, list[str]] = {}
    for message in messages:
        if message.label == ORDINARY and len(message.text) < 120:
            fillers.setdefault(message.language, []).append(message.text)
    for message in messages:
        yield message._replace(text=_mistyped(message.text, chance))
        if message.language in fillers:
            buried = _buried(message.text, fillers[message.language], chance)
            yield message._replace(text=_run_on(buried) if chance.random() < 0.5 else buried)


def _mistyped(text: str, chance: Random) -> str:
    words = (_run_on(text) if chance.random() < 0.5 else text).split()
    return " ".join(
        _slip(word, chance) if len(word) > 3 and chance.random() < 0.2 else word for word in words
    )


def _run_on(text: str) -> str:
    return re.sub(r"[.,!?]", " ", text)


def _slip(word: str, chance: Random) -> str:
    at = chance.randrange(1, len(word) - 1)
    head, letter, following, tail = word[:at], word[at], word[at + 1], word[at + 2 :]
    middles = (following, following + letter, letter + letter + following, chance.choice("aeiou") + following)
    return head + chance.choice(middles) + tail


def _buried(text: str, fillers: list[str], chance: Random) -> str:
    parts = [text, *chance.choices(fillers, k=chance.choice((1, 2, 3, 4, 6, 9)))]
    chance.shuffle(parts)
    return ". ".join(part.rstrip(".") for part in parts)


def nonsense(messages: list[Message], chance: Random) -> Iterator[Message]:
    """Words in no order, as bots send. They come from a few harmless messages, and so sound like a tenant."""
    harmless = [message.text.split() for message in messages if not message.is_emergency]
    repairs = [words for words in harmless if {"water", "heating", "door", "window", "tap"} & set(words)]
    other_scripts = [words for words in harmless if max(words[0]) > "\u036f" and len(words) < 9]
    for _ in range(len(harmless) // 8):
        pool = chance.choice((harmless, repairs, repairs, other_scripts))
        texts = chance.choices(pool, k=chance.randrange(3, 7))
        words = [word.strip(".!?") for text in texts for word in text]
        yield Message(ORDINARY, "", " ".join(chance.choices(words, k=chance.randrange(30, 60)))[:400])
