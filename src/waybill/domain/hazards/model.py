"""A linear model of how much a text sounds like an emergency.

A text's score is that of its most alarming sentence, plus a term for the whole text, which can cancel it
("it was fixed last week") or complete it.
"""

from collections.abc import Sequence
from functools import cached_property
from heapq import nlargest
from math import log
from typing import TYPE_CHECKING, Any, NamedTuple

from waybill.domain.hazards.kinds import LEARNT, OTHER
from waybill.domain.hazards.lexicon import Concepts
from waybill.domain.hazards.text import LONGEST_WORD, Memo, Passage
from waybill.domain.hazards.weights import SCALE, ModelFile

if TYPE_CHECKING:
    from waybill.domain.hazards.scorer import Scorer

_MOST_WORDS, _MOST_PASSAGES = 200, 20  # that are read as a whole
_CANDIDATES = 8


class Scored(NamedTuple):
    score: float
    excerpt: Sequence[Passage]  # what was scored
    concepts: Any  # in it, as the scorer's row


class Model:
    def __init__(self, file: ModelFile) -> None:
        self.file = file
        respelt = file.lexicon.respelt
        self._spelt: Memo[str, str] = Memo(
            lambda typed: respelt(typed[:LONGEST_WORD]), lambda typed: len(typed) <= LONGEST_WORD
        )

    @cached_property
    def _scorer(self) -> "Scorer":
        from waybill.domain.hazards.scorer import Scorer  # only what routes forms should load numpy

        return Scorer(self.file.lexicon, self.file.weights)

    def scores(self, texts: Sequence[Sequence[Passage]]) -> list[Scored]:
        """Many at once cost far less than each alone. None may be empty."""
        is_short = [sum(map(len, text)) <= _MOST_WORDS and len(text) <= _MOST_PASSAGES for text in texts]
        short = iter(self._scores([text for text, fits in zip(texts, is_short, strict=True) if fits]))
        return [next(short) if fits else self._score_long(t) for t, fits in zip(texts, is_short, strict=True)]

    def kind(self, scored: Scored) -> str:
        clues = {self._spelt[word] for passage in scored.excerpt for word in passage}
        clues.update(map(str.upper, self._scorer.named(scored.concepts)))
        votes = list(map(sum, zip(*filter(None, map(self.file.kinds.get, clues)), strict=True)))
        return LEARNT[votes.index(max(votes))] if votes else OTHER

    def concepts(self, passages: Sequence[Passage]) -> Concepts:
        return self._scorer.named(self._scores([passages])[0].concepts) if passages else frozenset()

    def _scores(self, texts: Sequence[Sequence[Passage]]) -> list[Scored]:
        if not texts:
            return []
        scores, concepts = self._scorer.scores(texts)
        return list(map(Scored, scores, texts, concepts))

    def _score_long(self, passages: Sequence[Passage]) -> Scored:
        """By its worst sentence, alone and among its neighbours, so the rest can neither hide it nor cost much."""
        alarm = [sum(filter(None, map(self.file.alarming.get, passage))) for passage in passages]
        candidates = nlargest(_CANDIDATES, range(len(passages)), key=alarm.__getitem__)
        each = zip(self._scores([[passages[index]] for index in candidates]), candidates, strict=True)
        alone, at = max(each, key=lambda candidate: (*candidate[0][:2], candidate[1]))
        [among] = self._scores([passages[max(0, at - 1) : at + 2]])
        # A long text has more chances to sound like a hazard.
        handicap = SCALE * log(max(1, sum(map(len, passages)) / _MOST_WORDS))
        return alone._replace(score=(alone.score + among.score) / 2 - handicap)
