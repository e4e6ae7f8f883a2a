"""An operator's corrections: texts that the model gets wrong, and what counts as nearly the same text."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from waybill.domain.hazards.model import Model
from waybill.domain.hazards.text import Passage, passages, plain

_ALIKE = 0.7
_STEM = 6


class _Text(NamedTuple):
    passages: Sequence[Passage]
    stems: set[str]
    size: int


class Lessons:
    def __init__(self, model: Model, taught: Mapping[str, bool]) -> None:
        self._model = model
        self._taught = [(_text(passages(plain(text))), hazard) for text, hazard in taught.items()]

    def verdict(self, sentences: Sequence[Passage]) -> bool | None:
        """Whether it is a hazard, if some lesson says. The closer a kind of match, the sooner it is tried."""
        text = _text(sentences)
        alike = [(lesson, hazard) for lesson, hazard in self._taught if _covers(text, lesson)]
        for lesson, hazard in alike:
            if lesson.passages == sentences:
                return hazard
        if any(self._is_same(text, lesson) for lesson, hazard in alike if not hazard):
            return False
        return any(_has_within(text, lesson) for lesson, hazard in alike if hazard) or None

    def _is_same(self, text: _Text, lesson: _Text) -> bool:
        """This silences a page, and one more word, such as "smoke", can change everything."""
        concepts, incidental = self._model.concepts, self._model.file.lexicon.incidental
        return _covers(lesson, text) and concepts(text.passages) ^ concepts(lesson.passages) <= incidental


def _has_within(text: _Text, lesson: _Text) -> bool:
    """The words must be close together, or any long text would have them."""
    span = len(lesson.passages)
    starts = range(max(1, len(text.passages) - span + 1))
    return any(_covers(_text(text.passages[start : start + span]), lesson) for start in starts)


def _covers(whole: _Text, part: _Text) -> bool:
    return _size(part.stems & whole.stems) >= _ALIKE * part.size > 0


def _text(sentences: Sequence[Passage]) -> _Text:
    stems = {word[:_STEM] for sentence in sentences for word in sentence}
    return _Text(sentences, stems, _size(stems))


def _size(stems: set[str]) -> int:
    """By the square of their length, so that "the" and "is" count for little."""
    return sum(len(stem) ** 2 for stem in stems)
