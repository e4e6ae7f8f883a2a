"""The verdict on a text: the phrases that always page, then the operator's examples, then the model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from waybill.domain.hazards.kinds import OTHER
from waybill.domain.hazards.lessons import Lesson
from waybill.domain.hazards.model import Model
from waybill.domain.hazards.phrases import certain_kind
from waybill.domain.hazards.text import Passage, passages, plain


class Verdict(NamedTuple):
    kind: str = ""  # none, if nothing was found
    sure: bool = False


class Detector:
    def __init__(self, model: Model, lessons: Mapping[str, bool]) -> None:
        """A lesson is a text, and whether it is a hazard."""
        self.lessons = lessons
        self._model = model
        # One that silences fits a text more closely than one that pages, so it is tried first.
        taught = (Lesson(text, hazard, model) for text, hazard in lessons.items())
        self._lessons = sorted(taught, key=lambda lesson: lesson.hazard)

    def judge(self, text: str) -> Verdict:
        words = plain(text)
        if kind := certain_kind(words):
            return Verdict(kind, sure=True)
        sentences = passages(words)
        lesson = self._lesson(sentences) if self._lessons else None
        if not sentences or (lesson and not lesson.hazard):
            return Verdict()
        score, excerpt = self._model.score(sentences)
        if score < self._model.file.doubtful:
            return Verdict(OTHER, sure=True) if lesson else Verdict()
        return Verdict(self._model.kind(excerpt), bool(lesson) or score >= self._model.file.sure)

    def _lesson(self, text: Sequence[Passage]) -> Lesson | None:
        exact = (lesson for lesson in self._lessons if lesson.is_exactly(text))
        near = (lesson for lesson in self._lessons if lesson.applies_to(text))
        return next(exact, None) or next(near, None)
