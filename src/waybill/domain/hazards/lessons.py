"""An operator's corrections: texts that the model gets wrong, and what counts as nearly the same text."""

from collections.abc import Sequence

from waybill.domain.hazards.model import Model
from waybill.domain.hazards.text import Passage, passages, plain

_ALIKE = 0.7
_STEM = 6


class Lesson:
    def __init__(self, text: str, hazard: bool, model: Model) -> None:
        self.hazard = hazard
        self._model = model
        self._passages = passages(plain(text))
        self._stems = _stems(self._passages)
        self._concepts = model.concepts(self._passages)
        self._size = sum(map(len, self._passages))

    def is_exactly(self, text: Sequence[Passage]) -> bool:
        return text == self._passages

    def applies_to(self, text: Sequence[Passage]) -> bool:
        return self._is_within(text) if self.hazard else self._is_all_of(text)

    def _is_within(self, text: Sequence[Passage]) -> bool:
        """Most of its words are in as few sentences as it has, anywhere in the text."""
        span = len(self._passages)
        starts = range(max(1, len(text) - span + 1))
        return any(_share(self._stems, _stems(text[start : start + span])) >= _ALIKE for start in starts)

    def _is_all_of(self, text: Sequence[Passage]) -> bool:
        """Far stricter, since this silences a page: one more word, such as "smoke", can change everything."""
        if sum(map(len, text)) > 2 * self._size + 4:
            return False
        stems = _stems(text)
        return (
            min(_share(self._stems, stems), _share(stems, self._stems)) >= _ALIKE
            and self._model.concepts(text) ^ self._concepts <= self._model.file.lexicon.incidental
        )


def _stems(text: Sequence[Passage]) -> set[str]:
    return {word[:_STEM] for passage in text for word in passage}


def _share(part: set[str], whole: set[str]) -> float:
    """By the square of their length, so that "the" and "is" count for little."""
    return sum(len(stem) ** 2 for stem in part & whole) / max(1, sum(len(stem) ** 2 for stem in part))
