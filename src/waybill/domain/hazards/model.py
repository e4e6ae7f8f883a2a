"""A linear model of how much a text sounds like an emergency.

A text's score is that of its most alarming sentence, plus a term for the whole text, which can cancel it
("it was fixed last week") or complete it.
"""

from collections.abc import Sequence
from functools import cached_property
from heapq import nlargest
from itertools import chain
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
        long = iter(
            self._scores_of_long([text for text, fits in zip(texts, is_short, strict=True) if not fits])
        )
        return [next(short if fits else long) for fits in is_short]

    def kind(self, scored: Scored) -> str:
        clues = set(map(self._spelt.__getitem__, chain.from_iterable(scored.excerpt)))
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

    def _scores_of_long(self, texts: Sequence[Sequence[Passage]]) -> list[Scored]:
        """Each by its worst sentence, alone and among its neighbours, so the rest can neither hide it nor
        cost much."""
        candidates = list(map(self._most_alarming, texts))
        scored = iter(
            self._scores([[text[at]] for text, some in zip(texts, candidates, strict=True) for at in some])
        )
        worst = [max([(next(scored), at) for at in some], key=_by_score) for some in candidates]
        among = self._scores(
            [text[max(0, at - 1) : at + 2] for text, (_, at) in zip(texts, worst, strict=True)]
        )
        return [
            alone._replace(score=(alone.score + around.score) / 2 - _handicap(text))
            for text, (alone, _), around in zip(texts, worst, among, strict=True)
        ]

    def _most_alarming(self, passages: Sequence[Passage]) -> list[int]:
        weigh = self.file.alarming.get
        alarm = [sum(filter(None, map(weigh, passage))) for passage in passages]
        return nlargest(_CANDIDATES, range(len(passages)), key=alarm.__getitem__)


def _by_score(candidate: tuple[Scored, int]) -> tuple[float, Sequence[Passage], int]:
    scored, at = candidate
    return scored.score, scored.excerpt, at


def _handicap(passages: Sequence[Passage]) -> float:
    """A long text has more chances to sound like a hazard."""
    return SCALE * log(max(1, sum(map(len, passages)) / _MOST_WORDS))
