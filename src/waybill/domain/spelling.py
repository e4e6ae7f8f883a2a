"""Comparing text as people type it."""

import re
from collections.abc import Iterable
from functools import lru_cache
from unicodedata import normalize

from stringzilla import contains

_SPACING = re.compile(r"[\s_\-:*\[\]\u200b-\u200f\u2010-\u2015\ufeff]+")
# Thai, Lao, Burmese, Khmer, kana, Han and Hangul put no space between a word and what follows it.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER = rf"[^\W_{_UNSPACED}]"
_JOINER = r"[\s_\-\u2010-\u2015]+"
_NUMBER = re.compile(r"\d+")
_REMEMBERED_LENGTH = 100
# Normalising takes time in the square of a run of combining marks, so it is done a few words at a time.
_PIECE = re.compile(r".{1,100}(?:\s|\Z)|.{100}", re.DOTALL)


def caseless(text: str) -> str:
    if (text := text.replace("’", "'")).isascii():
        return text.lower()
    return "".join([normalize("NFKC", piece) for piece in _PIECE.findall(text)]).casefold()


def fold(text: str) -> str:
    """The same for `Unit Number`, `unit_number` and `unitNumber`. A leading `_` stays: it marks a control."""
    return _remembered(text) if len(text) <= _REMEMBERED_LENGTH else _fold(text)


def _fold(text: str) -> str:
    return ("_" if text.lstrip().startswith("_") else "") + _SPACING.sub("", caseless(text))


_remembered = lru_cache(maxsize=2048)(_fold)


def fold_choice(text: str) -> str:
    """For an answer. A sentence's punctuation does not count: `Emergency!` is `emergency`. Where a number
    ends does: `1-12` is not `11-2`."""
    folded = fold(text)
    folded = folded.rstrip(".,;!?。、؟।").lstrip("¡¿") or folded
    return "\0".join([folded, *_NUMBER.findall(caseless(text))]) if _NUMBER.search(folded) else folded


class Keywords:
    """Finds any of some words or phrases, whole, in text that is already `caseless`."""

    def __init__(self, keywords: Iterable[str]) -> None:
        phrases = [re.sub(_JOINER, " ", caseless(keyword)).split() for keyword in keywords]
        # Looking for a substring first is many times faster than the pattern alone.
        self._searches = [(max(words, key=len), _pattern(words)) for words in phrases if words]

    def found_in(self, text: str) -> bool:
        for word, pattern in self._searches:  # noqa: SIM110
            if contains(text, word) and pattern.search(text):
                return True
        return False


def _pattern(words: list[str]) -> re.Pattern[str]:
    """It starts with the first word and then looks behind it, since `re` finds a literal start quickly."""
    first, *rest = map(re.escape, words)
    before = f"(?<!{_LETTER}{first})" if re.match(_LETTER, words[0][0]) else ""
    after = f"(?!{_LETTER})" if re.match(_LETTER, words[-1][-1]) else ""
    return re.compile(_JOINER.join([first + before, *rest]) + after)


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """A sentence to follow an error about an unknown name."""
    from difflib import get_close_matches

    names = sorted(known)
    lowered = {name.lower(): name for name in names}
    nearest = get_close_matches(typed[:_REMEMBERED_LENGTH].lower(), lowered, n=1)
    return f"Did you mean {lowered[nearest[0]]}?" if nearest else f"The choices are: {', '.join(names)}."
