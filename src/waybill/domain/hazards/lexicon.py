"""The concepts that words stand for, in any language and however they are spelt."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, islice

from msgspec import Struct

Concepts = frozenset[str]

_ARABIC_ARTICLE = re.compile("^[وبف]?ال(?=...)")
_ALIKE = {
    "ph": "f",
    "qu": "k",
    "ce": "se",
    "ci": "si",
    "ge": "je",
    "gi": "ji",
    "ea": "e",
    "ee": "e",
    "oo": "u",
}
_ALIKE |= {"c": "k", "q": "k", "z": "s", "v": "b", "y": "i"}
_SPELLING = re.compile("|".join(_ALIKE))
_is_numeric = re.compile(r"\d.*\d").search  # no slip puts two digits in a word, and each number is new
_DOUBLED = re.compile(r"(.)\1+")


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
        return frozenset().union(*filter(None, map(self.stems.get, islice(accumulate(word), 1, None))))

    def phrases_ending(self, word: str) -> dict[str, Concepts]:
        """Its concepts, after each word that makes a phrase of it."""
        return {first: more | self.concepts(word) for first, more in self.phrases.get(word, {}).items()}

    def respelt(self, word: str) -> str:
        """A rare word is taken for a telling one that sounds the same, or is one slip of the finger away."""
        word = _ARABIC_ARTICLE.sub("", word)
        if len(word) < 4 or word in self.correct or _is_numeric(word) or self.concepts(word):
            return word
        return next((self._misspelt[key] for key in _readings(word) if key in self._misspelt), word)

    @cached_property
    def _misspelt(self) -> dict[str, str]:
        """Each telling word, under its sound and under itself less a letter."""
        shorter = {key: word for word in self.telling for key in _less_a_letter(word)}
        return shorter | {_sound(word).upper(): word for word in self.telling}


def _readings(word: str) -> Iterator[str]:
    yield _sound(word).upper()
    yield word  # a letter was left out
    if len(word) > 5:
        yield from (_sound(shorter).upper() for shorter in _less_a_letter(word))  # or added
    if len(word) > 6:
        yield from _less_a_letter(word)  # or changed, or two were swapped


def _less_a_letter(word: str) -> list[str]:
    """People seldom get the first one wrong."""
    return [word[:gap] + word[gap + 1 :] for gap in range(1, len(word))] if len(word) > 4 else []


def _sound(word: str) -> str:
    return _DOUBLED.sub(r"\1", _SPELLING.sub(lambda found: _ALIKE[found[0]], word))
