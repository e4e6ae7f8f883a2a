"""A message as the features that `waybill.domain.hazards.model` weighs."""

from collections.abc import Iterator
from functools import cache
from itertools import combinations_with_replacement, pairwise

from waybill.domain.hazards.lexicon import Concepts, Lexicon
from waybill.domain.hazards.text import LONGEST_WORD, Passage, passages, plain
from waybill.domain.hazards.weights import pieces

Feature = tuple[str, ...]
"""The name of a table in `Weights`, and then the keys into it."""


class Reader:
    def __init__(self, lexicon: Lexicon) -> None:
        self._respelt = cache(lambda word: lexicon.respelt(word[:LONGEST_WORD]))
        self._concepts = cache(lexicon.concepts)
        self._phrases = cache(lexicon.phrases_ending)

    def sentences(self, text: str) -> list[Passage]:
        return [list(map(self._respelt, passage)) for passage in passages(plain(text))]

    def concepts(self, sentence: Passage) -> list[Concepts]:
        pairs = zip(["", *sentence], sentence, strict=False)
        return [
            found
            for before, word in pairs
            if (found := self._phrases(word).get(before, self._concepts(word)))
        ]

    def of_sentence(self, sentence: Passage) -> Iterator[Feature]:
        for before, word in zip(["", *sentence], sentence, strict=False):
            yield "words", word
            yield "after", word, before
            yield from (("pieces", piece) for piece in pieces(word))
        concepts = self.concepts(sentence)
        for firsts, seconds in pairwise(concepts):
            yield from (("follows", second, first) for first in sorted(firsts) for second in sorted(seconds))
        yield from _pairs("together", concepts)

    def of_text(self, sentences: list[Passage]) -> Iterator[Feature]:
        yield from (("text_words", word) for sentence in sentences for word in sentence)
        yield from _pairs(
            "text_together", [each for sentence in sentences for each in self.concepts(sentence)]
        )

    def clues(self, sentences: list[Passage]) -> list[str]:
        """To the kind of hazard."""
        concepts = {
            name.upper() for sentence in sentences for each in self.concepts(sentence) for name in each
        }
        return sorted(concepts.union(*sentences))


def _pairs(table: str, concepts: list[Concepts]) -> Iterator[Feature]:
    return ((table, *pair) for pair in combinations_with_replacement(sorted(frozenset().union(*concepts)), 2))
