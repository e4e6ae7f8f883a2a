"""The verdict on a text: the phrases that always page, then the operator's examples, then the model."""

from collections.abc import Mapping
from typing import NamedTuple

from waybill.domain.hazards.kinds import OTHER
from waybill.domain.hazards.lessons import Lessons
from waybill.domain.hazards.model import Model
from waybill.domain.hazards.phrases import certain_kind
from waybill.domain.hazards.text import passages, plain


class Verdict(NamedTuple):
    kind: str = ""  # none, if nothing was found
    sure: bool = False


_NOTHING = Verdict()


class Detector:
    def __init__(self, model: Model, lessons: Mapping[str, bool]) -> None:
        """A lesson is a text, and whether it is a hazard."""
        self.lessons = lessons
        self._model = model
        self._lessons = Lessons(model, lessons)

    def judge(self, text: str) -> Verdict:
        words = plain(text)
        if kind := certain_kind(words):
            return Verdict(kind, sure=True)
        sentences = passages(words)
        taught = self._lessons.verdict(sentences) if self.lessons else None
        if not sentences or taught is False:
            return _NOTHING
        scored = self._model.score(sentences)
        if scored.score < self._model.file.doubtful:
            return Verdict(OTHER, sure=True) if taught else _NOTHING
        return Verdict(self._model.kind(scored), taught or scored.score >= self._model.file.sure)
