"""A linear model of how much a text sounds like an emergency. `training/` makes its weights.

A text's score is that of its most alarming sentence, plus a term for the whole text, which can cancel it
("it was fixed last week") or complete it. The weights are integers, so every machine gets the same score.
"""

from collections.abc import Iterable, Mapping, Sequence
from heapq import nlargest
from itertools import repeat
from math import log, sqrt
from typing import NamedTuple

from msgspec import Struct

from waybill.domain.hazards.kinds import LEARNT, OTHER
from waybill.domain.hazards.lexicon import Concepts, Lexicon
from waybill.domain.hazards.text import LONGEST_WORD, Memo, Passage

SCALE = 100
"""Of a weight or a score, to one unit of log-odds."""

_MOST_WORDS, _MOST_PASSAGES = 200, 20  # that are read as a whole
_CANDIDATES = 8
_NO_CONCEPTS: Concepts = frozenset()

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


class Scored(NamedTuple):
    score: float
    excerpt: Sequence[Passage]  # what was scored
    concepts: set[str]  # in it


class _Sense(Struct):
    concepts: Concepts
    follows: Mapping[Concepts, int]  # its weight, by the concepts that came last


class _Word(Struct, gc=False):
    spelt: str
    weight: int
    text_weight: int
    after: Mapping[str, int]
    sense: _Sense | None
    phrases: Mapping[str, _Sense]  # in place of `sense`, by the word before


def pieces(word: str) -> list[str]:
    marked = f"<{word}>"
    return [marked[start : start + size] for size in (3, 4, 5) for start in range(len(marked) - size + 1)]


def damping(words: int) -> float:
    """Without it, the more words there were, the surer the model would be."""
    return sqrt(12 / (words + 3))


class Model:
    def __init__(self, file: ModelFile) -> None:
        self.file = file
        self._words = Memo(self._word, keep=lambda typed: len(typed) <= LONGEST_WORD)
        self._senses = Memo(self._sense)
        self._together = Pairs(file.weights.together, file.lexicon.names)
        self._text_together = Pairs(file.weights.text_together, file.lexicon.names)

    def score(self, passages: Sequence[Passage]) -> Scored:
        words = sum(map(len, passages))
        if words <= _MOST_WORDS and len(passages) <= _MOST_PASSAGES:
            return self._score(passages)
        scored = self._score_long(passages)
        # A long text has more chances to sound like a hazard.
        return scored._replace(score=scored.score - SCALE * log(max(1, words / _MOST_WORDS)))

    def kind(self, scored: Scored) -> str:
        clues = {self._words[word].spelt for passage in scored.excerpt for word in passage}
        clues.update(map(str.upper, scored.concepts))
        votes = list(map(sum, zip(*filter(None, map(self.file.kinds.get, clues)), strict=True)))
        return LEARNT[votes.index(max(votes))] if votes else OTHER

    def concepts(self, passages: Sequence[Passage]) -> Concepts:
        return _NO_CONCEPTS.union(*[self._read(passage)[2] for passage in passages])

    def _score_long(self, passages: Sequence[Passage]) -> Scored:
        """By its worst sentence, alone and among its neighbours, so the rest can neither hide it nor cost much."""
        alarm = [sum(filter(None, map(self.file.alarming.get, passage))) for passage in passages]
        candidates = nlargest(_CANDIDATES, range(len(passages)), key=alarm.__getitem__)
        alone, at = max((self._score([passages[index]]), index) for index in candidates)
        among = self._score(passages[max(0, at - 1) : at + 2])
        return alone._replace(score=(alone.score + among.score) / 2)

    def _score(self, passages: Sequence[Passage]) -> Scored:
        sentences = []
        whole = 0
        everywhere: set[str] = set()
        for passage in passages:
            weight, text_weight, concepts = self._read(passage)
            sentences.append((weight + self._together.among(concepts)) * damping(len(passage)))
            whole += text_weight
            everywhere |= concepts
        whole += self._text_together.among(everywhere)
        score = self.file.weights.bias + max(sentences, default=0) + whole * damping(sum(map(len, passages)))
        return Scored(score, passages, everywhere)

    def _read(self, passage: Passage) -> tuple[int, int, set[str]]:
        """Its weight as a sentence, its weight in the text, and its concepts."""
        weight = text_weight = 0
        found: set[str] = set()
        before, last = "", _NO_CONCEPTS
        for word in map(self._words.__getitem__, passage):
            weight += word.weight
            text_weight += word.text_weight
            if before in word.after:
                weight += word.after[before]
            if sense := word.phrases.get(before, word.sense):
                weight += sense.follows[last]
                last = sense.concepts
                found |= last
            before = word.spelt
        return weight, text_weight, found

    def _word(self, typed: str) -> _Word:
        lexicon, weights = self.file.lexicon, self.file.weights
        word = lexicon.respelt(typed[:LONGEST_WORD])
        concepts = lexicon.concepts(word)
        return _Word(
            spelt=word,
            weight=weights.words.get(word, 0) + sum(map(weights.pieces.get, pieces(word), repeat(0))),
            text_weight=weights.text_words.get(word, 0),
            after=weights.after.get(word, {}),
            sense=self._senses[concepts] if concepts else None,
            phrases={first: self._senses[each] for first, each in lexicon.phrases_ending(word).items()},
        )

    def _sense(self, concepts: Concepts) -> _Sense:
        rows = [self.file.weights.follows.get(concept, {}) for concept in concepts]
        return _Sense(concepts, Memo(lambda last: sum(row.get(first, 0) for row in rows for first in last)))


class Pairs:
    """Adds up the weights of all the pairs in a set, in a step for each member and not for each pair.

    A concept's row of weights is one integer, with 30 bits to a column, so one addition adds two rows.
    """

    _COLUMN = 2**30 - 1
    _OFFSET = 2**12  # keeps a negative weight from borrowing from the next column

    def __init__(self, weights: Table, names: Sequence[str]) -> None:
        self._columns = {name: self._COLUMN << 30 * index for index, name in enumerate(names)}
        self._rows = {row: self._packed(weights.get(row, {}).get(name, 0) for name in names) for row in names}

    def _packed(self, row: Iterable[int]) -> int:
        return sum((weight + self._OFFSET) << 30 * index for index, weight in enumerate(row))

    def among(self, concepts: set[str]) -> int:
        chosen = sum(map(self._rows.__getitem__, concepts)) & sum(map(self._columns.__getitem__, concepts))
        # As with casting out nines, the remainder is the sum of the columns.
        return chosen % self._COLUMN - self._OFFSET * len(concepts) ** 2
