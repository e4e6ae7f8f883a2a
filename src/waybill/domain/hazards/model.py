"""A linear model of how much a text sounds like an emergency.

A text's score is that of its most alarming sentence, plus a term for the whole text, which can cancel it
("it was fixed last week") or complete it.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import count, repeat
from math import log
from typing import TYPE_CHECKING, NamedTuple

from waybill.domain.hazards.lexicon import Concepts
from waybill.domain.hazards.text import Passage
from waybill.domain.hazards.weights import SCALE, ModelFile

if TYPE_CHECKING:
    from waybill.domain.hazards.scorer import Reading, Scorer

_MOST_WORDS, _MOST_PASSAGES = 200, 20  # that are read as a whole
_CANDIDATES = 8
_AT_ONCE = 32  # more would outgrow the processor's cache


class Scored(NamedTuple):
    score: float
    reading: "Reading"
    number: int  # in the reading, of the text or of its worst sentence


class _Excerpts(NamedTuple):
    """Of a long text. The rest is let go at once, so that many long texts take no more room than one."""

    sentences: list[tuple[Passage, Sequence[Passage]]]  # each alone, and among its neighbours
    handicap: float  # since a long text has more chances to sound like a hazard


class Model:
    def __init__(self, file: ModelFile) -> None:
        self.file = file

    @cached_property
    def _scorer(self) -> "Scorer":
        from waybill.domain.hazards.scorer import Scorer  # only what routes forms should load numpy

        return Scorer(self.file)

    def scores(self, texts: Iterable[Sequence[Passage]]) -> list[Scored]:
        """Many at once cost far less than each alone. None may be empty."""
        short: list[Sequence[Passage]] = []
        long: dict[int, _Excerpts] = {}
        for number, text in enumerate(texts):
            words = sum(map(len, text))
            if words <= _MOST_WORDS and len(text) <= _MOST_PASSAGES:
                short.append(text)
            else:
                long[number] = self._excerpts(text, words)
        scored = self._scores(short)
        for number, each in zip(long, self._scores_of_long(list(long.values())), strict=True):
            scored.insert(number, each)
        return scored

    def kind(self, scored: Scored) -> str:
        return self._scorer.kind(scored.reading, scored.number)

    def concepts(self, passages: Sequence[Passage]) -> Concepts:
        return self._scorer.concepts(self._scorer.read([passages]), 0) if passages else frozenset()

    def _scores(self, texts: Sequence[Sequence[Passage]]) -> list[Scored]:
        scored: list[Scored] = []
        for start in range(0, len(texts), _AT_ONCE):
            reading = self._scorer.read(texts[start : start + _AT_ONCE])
            scored += map(Scored._make, zip(reading.scores, repeat(reading), count()))
        return scored

    def _scores_of_long(self, texts: Sequence[_Excerpts]) -> list[Scored]:
        """Each by its worst sentence, alone and among its neighbours, so the rest can neither hide it nor
        cost much."""
        scored = iter(self._scores([[sentence] for text in texts for sentence, _ in text.sentences]))
        worst = [
            max([(next(scored), around) for _, around in text.sentences], key=lambda each: each[0].score)
            for text in texts
        ]
        among = self._scores([around for _, around in worst])
        return [
            alone._replace(score=(alone.score + around.score) / 2 - text.handicap)
            for text, (alone, _), around in zip(texts, worst, among, strict=True)
        ]

    def _excerpts(self, text: Sequence[Passage], words: int) -> _Excerpts:
        weigh, zeros = self.file.alarming.get, repeat(0)
        alarm = [sum(map(weigh, passage, zeros)) for passage in text]
        worst = sorted(range(len(text)), key=alarm.__getitem__, reverse=True)[:_CANDIDATES]
        sentences = [(text[at], text[max(0, at - 1) : at + 2]) for at in worst]
        return _Excerpts(sentences, SCALE * log(max(1, words / _MOST_WORDS)))
