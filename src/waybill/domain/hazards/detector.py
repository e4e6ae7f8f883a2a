"""The verdict on a text: the phrases that always page, then the operator's examples, then the model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from waybill.domain.hazards.kinds import OTHER
from waybill.domain.hazards.lessons import Lessons
from waybill.domain.hazards.model import Model, Scored
from waybill.domain.hazards.phrases import certain_kind
from waybill.domain.hazards.text import Passage, passages, plain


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
        return self.judge_all([text])[0]

    def judge_all(self, texts: Sequence[str]) -> list[Verdict]:
        verdicts = [_NOTHING] * len(texts)
        unsettled: dict[int, tuple[list[Passage], bool]] = {}
        for number, words in enumerate(map(plain, texts)):
            if kind := certain_kind(words):
                verdicts[number] = Verdict(kind, sure=True)
            elif sentences := passages(words):
                taught = self._lessons.verdict(sentences) if self.lessons else None
                if taught is not False:
                    unsettled[number] = sentences, bool(taught)
        scores = self._model.scores([sentences for sentences, _ in unsettled.values()])
        for (number, (_, taught)), scored in zip(unsettled.items(), scores, strict=True):
            verdicts[number] = self._verdict(scored, taught)
        return verdicts

    def _verdict(self, scored: Scored, taught: bool) -> Verdict:
        if scored.score < self._model.file.doubtful:
            return Verdict(OTHER, sure=True) if taught else _NOTHING
        return Verdict(self._model.kind(scored), taught or scored.score >= self._model.file.sure)
