"""The model-labelled messages, and the altered copies that training adds to them."""

import re
from collections.abc import Iterable, Iterator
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
    """Each one mistyped, and each among ordinary ones. Then nonsense, as bots send."""
    fillers: dict[str, list[str]] = {}
    for message in messages:
        if message.label == ORDINARY and len(message.text) < 160:
            fillers.setdefault(message.language, []).append(message.text)
    for message in messages:
        yield message._replace(text=_mistyped(message.text, chance))
        if message.language in fillers:
            yield message._replace(text=_buried(message.text, fillers[message.language], chance))
    yield from _nonsense((message for message in messages if not message.is_emergency), chance)


def _mistyped(text: str, chance: Random) -> str:
    words = re.sub(r"[.,!?]", " ", text).split() if chance.random() < 0.5 else text.split()
    return " ".join(
        _slip(word, chance) if len(word) > 3 and chance.random() < 0.2 else word for word in words
    )


def _slip(word: str, chance: Random) -> str:
    at = chance.randrange(1, len(word) - 1)
    head, letter, following, tail = word[:at], word[at], word[at + 1], word[at + 2 :]
    middles = (following, following + letter, letter + letter + following, chance.choice("aeiou") + following)
    return head + chance.choice(middles) + tail


def _buried(text: str, fillers: list[str], chance: Random) -> str:
    parts = [text, *chance.choices(fillers, k=chance.choice((1, 1, 2, 3)))]
    chance.shuffle(parts)
    return chance.choice((". ", ". ", ". ", " ")).join(part.rstrip(".") for part in parts)


def _nonsense(messages: Iterable[Message], chance: Random) -> Iterator[Message]:
    texts = [message.text.split() for message in messages]
    for _ in range(len(texts) // 3):
        words = [
            word.strip(".!?") for text in chance.choices(texts, k=chance.randrange(3, 9)) for word in text
        ]
        yield Message(ORDINARY, "", " ".join(chance.choices(words, k=chance.randrange(25, 60))))
