"""The model as it is stored. `training/` makes it. Its weights are integers, so every machine agrees."""

from collections.abc import Callable
from functools import cache
from operator import itemgetter
from typing import Any

from msgspec import Struct

from waybill.domain.hazards.lexicon import Lexicon

SCALE = 100
"""Of a weight or a score, to one unit of log-odds."""

Table = dict[str, dict[str, int]]


class Weights(Struct, frozen=True, kw_only=True):
    bias: int
    # In a sentence:
    words: dict[str, int]
    pieces: dict[str, int]  # of words
    after: Table  # a word, by the word before it
    follows: Table  # a concept, by the one before it
    together: Table  # two concepts, in alphabetical order; a concept alone is paired with itself
    # Anywhere in the text:
    text_words: dict[str, int]
    text_together: Table


class ModelFile(Struct, frozen=True, kw_only=True):
    lexicon: Lexicon
    weights: Weights
    kinds: dict[str, tuple[int, ...]]  # what a word, or a concept in capitals, says for each kind
    alarming: dict[str, int]  # the words that make a sentence of a long text worth reading
    sure: int
    doubtful: int


def pieces(word: str) -> tuple[str, ...]:
    return _cutter(len(word) + 2)(f"<{word}>") if len(word) > 1 else (f"<{word}>",)


@cache
def _cutter(length: int) -> Callable[[str], tuple[str, ...]]:
    return itemgetter(
        *(slice(start, start + size) for size in (3, 4, 5) for start in range(length - size + 1))
    )


def damping(words: Any) -> Any:
    """For a count, or an array of them. Without it, the more words there were, the surer the model would be."""
    return (12 / (words + 3)) ** 0.5
