"""The concepts that words stand for, in any language and however they are spelt."""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate

from msgspec import Struct

Concepts = frozenset[str]

_ARABIC_ARTICLE = re.compile("^[وبف]?ال(?=...)")
_ALIKE = {
    "ph": "F",
    "qu": "K",
    "ce": "SE",
    "ci": "SI",
    "ge": "JE",
    "gi": "JI",
    "ee": "E",
    "ea": "E",
    "oo": "U",
}
_ALIKE |= {"c": "K", "q": "K", "z": "S", "v": "B", "y": "I"}
"""In this order. A capital is not replaced again."""
_is_numeric = re.compile(r"\d.*\d").search  # no slip puts two digits in a word, and each number is new
_DOUBLED = re.compile(r"(.)(?=\1)")
_NONE: Concepts = frozenset()


class Lexicon(Struct, dict=True, kw_only=True):
    names: tuple[str, ...]  # of all the concepts
    words: dict[str, Concepts]
    stems: dict[str, Concepts]
    phrases: dict[str, dict[str, Concepts]]  # by the second word and then the first
    incidental: Concepts  # those that neither make a hazard nor rule one out
    correct: frozenset[str]  # real words that would be taken for misspellings
    telling: tuple[str, ...]  # those that a misspelling may stand for, the likeliest last

    def concepts(self, word: str) -> Concepts:
        return self.words[word] if word in self.words else self.by_stem(word)

    def by_stem(self, word: str) -> Concepts:
        return _NONE.union(*filter(None, map(self.stems.get, accumulate(word))))

    def phrases_ending(self, word: str) -> dict[str, Concepts]:
        """Its concepts, after each word that makes a phrase of it."""
        return {first: more | self.concepts(word) for first, more in self.phrases.get(word, {}).items()}

    def read(self, word: str) -> tuple[str, Concepts]:
        """A rare word is taken for a telling one that sounds the same, or is one slip of the finger away."""
        word = _ARABIC_ARTICLE.sub("", word)
        concepts = self.concepts(word)
        if concepts or len(word) < 4 or word in self.correct or _is_numeric(word):
            return word, concepts
        meant = next(filter(None, map(self._misspelt.get, _readings(word))), None)
        return (meant, self.concepts(meant)) if meant else (word, concepts)

    def respelt(self, word: str) -> str:
        return self.read(word)[0]

    @cached_property
    def _misspelt(self) -> dict[str, str]:
        """Each telling word, under its sound and under itself less a letter."""
        shorter = {key: word for word in self.telling for key in _less_a_letter(word)}
        return shorter | dict(zip(_sounds(self.telling), self.telling, strict=True))


def _readings(word: str) -> list[str]:
    """As it sounds; with a letter left out; with one added; with one changed, or two swapped."""
    shorter = _less_a_letter(word) if len(word) > 5 else []
    sound, *sounds = _sounds([word, *shorter])
    return [sound, word, *sounds, *(shorter if len(word) > 6 else ())]


def _less_a_letter(word: str) -> list[str]:
    """People seldom get the first one wrong."""
    return [word[:gap] + word[gap + 1 :] for gap in range(1, len(word))] if len(word) > 4 else []


def _sounds(words: Iterable[str]) -> list[str]:
    text = " ".join(words)
    for spelling, sound in _ALIKE.items():
        text = text.replace(spelling, sound)
    return _DOUBLED.sub("", text.upper()).split()
