"""The verdict on a text: the phrases that always page, then the operator's examples, then the model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from waybill.domain.hazards.kinds import OTHER
from waybill.domain.hazards.lessons import Lessons
from waybill.domain.hazards.model import Model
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
        numbers: list[int] = []  # of the texts that are left to the model

        def unsettled() -> Iterator[list[Passage]]:
            for number, words in enumerate(map(plain, texts)):
                if kind := certain_kind(words):
                    verdicts[number] = Verdict(kind, sure=True)
                elif sentences := passages(words):
                    taught = self._lessons.verdict(sentences) if self.lessons else None
                    if taught:
                        verdicts[number] = Verdict(OTHER, sure=True)
                    if taught is not False:
                        numbers.append(number)
                        yield sentences

        model = self._model
        for number, scored in zip(numbers, model.scores(unsettled()), strict=True):
            if scored.score >= model.file.doubtful:
                sure = verdicts[number].sure or scored.score >= model.file.sure
                verdicts[number] = Verdict(model.kind(scored), sure)
        return verdicts
