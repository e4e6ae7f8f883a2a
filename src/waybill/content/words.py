"""What a search matches: any part of a word, in any script, whatever its case and accents."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

from stringzilla import contains, find

from waybill.domain.content import Content
from waybill.domain.ids import as_digits
from waybill.errors import SettingsError

SEPARATOR = b"\0"
"""Ends each form's text. Folding leaves none inside it."""

MAX_QUERY_LENGTH = 300

_SHORTEST_REFERENCE = 4
_SHORTEST_ID = 6  # any fewer characters turn up in many ids by chance
_PHONE = re.compile(rb"0[0 ()./-]{5,}0")
"""With every digit as 0, since a pattern that begins with a fixed byte is found many times as fast."""
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_TYPED_PHONE = re.compile(rb"\+?\(?\d[\d ()./-]{5,}\d")
_PHONE_PUNCTUATION = b"+ ()./-"
_APOSTROPHE = re.compile(r"(?<=\w)'(?=\w)")
_FROM_APOSTROPHE = re.compile(rb"'[^ ]*")
_BLANKS_AS_SPACE = bytes.maketrans(b"\t\n\v\f\r", b" " * 5)
_NATIONAL_DIGITS = 9  # the same with a country code as with a leading zero
_CONTEXT = 50
_LONGEST_WORD = 15
_MOST_PASSAGES = 3
# Unicode does not take these apart into a letter and an accent.
_PLAIN = {
    "ø": "o",
    "ł": "l",
    "đ": "d",
    "ð": "d",
    "ħ": "h",
    "ı": "i",
    "æ": "ae",
    "œ": "oe",
    "þ": "th",
    "ـ": "",
}
_PLAIN |= dict.fromkeys("‘’ʼ", "'") | dict.fromkeys("“”„", '"') | dict.fromkeys("‐‒–—", "-")


class _Folding(dict[int, str]):
    """A table for `str.translate`, filled in as characters are met."""

    def __missing__(self, code: int) -> str:
        parts = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", chr(code)).casefold())
        folded = self[code] = "".join(map(_plain, parts))
        return folded


def _plain(character: str) -> str:
    if character.isspace() or character == "\0":
        return " "
    if unicodedata.combining(character) or unicodedata.category(character) in ("Cf", "Cs"):
        return ""
    return str(int(character)) if character.isdecimal() else _PLAIN.get(character, character)


_FOLDING = _Folding()


def fold(text: str) -> str:
    """Each character is folded alone, so that a match can be traced back to the text."""
    return text.lower().replace("\0", " ") if text.isascii() else text.translate(_FOLDING)


def texts_of(content: Content) -> list[str]:
    """All that a search looks in. Fields' names are left out, since every form has them."""
    texts = [field.value for field in content.fields]
    if message := content.message:
        texts += [*message.recipients, *message.reply_to, content.subject, message.text, message.html]
    else:
        texts += [text for text in (content.subject, content.reply_to) if text not in texts]
    return texts + [file.filename for file in content.files]


def searchable(content: Content) -> bytes:
    """Its folded text, each phone number again as digits alone, and each word again without its apostrophes."""
    text = "\n".join(map(fold, texts_of(content))).encode()
    numbers = [
        text[found.start() : found.end()].translate(None, _PHONE_PUNCTUATION)
        for found in _PHONE.finditer(text.translate(_DIGITS_AS_ZERO))
    ]
    return b"\n".join([text, *numbers, *(_without_apostrophes(text) if b"'" in text else ())])


def _without_apostrophes(text: bytes) -> list[bytes]:
    """Each word that has one."""
    line = text.translate(_BLANKS_AS_SPACE)
    return [
        line[line.rfind(b" ", 0, found.start()) + 1 : found.end()].replace(b"'", b"")
        for found in _FROM_APOSTROPHE.finditer(line)
    ]


class Query:
    """What someone typed. A form matches if it has every word, or if this is part of its reference or id."""

    def __init__(self, typed: str, *, short_reference: bool = False) -> None:
        """A short word is in some references by chance, so it is taken for one only with `short_reference`."""
        if len(typed) > MAX_QUERY_LENGTH:
            raise SettingsError(f"That search is too long. Give {MAX_QUERY_LENGTH} characters at most.")
        folded = fold(typed)
        if not any(map(_is_enough, folded.split())):
            raise SettingsError(
                "A search needs at least two letters or digits together: "
                "a name, flat, phone number, address, word or part of a reference."
            )
        dialled = _TYPED_PHONE.sub(_national, folded.encode())
        self._readings = {
            tuple(sorted(set(each.split()), key=len)[::-1])
            for each in (folded.encode(), dialled, _APOSTROPHE.sub("", folded).encode())
        }
        code = as_digits(folded)
        self.is_short_word = folded.strip().isalpha() and _SHORTEST_REFERENCE <= len(code) < _SHORTEST_ID
        is_reference = short_reference if self.is_short_word else len(code) >= _SHORTEST_REFERENCE
        self.reference_part = code if is_reference else ""
        self.id_part = code if len(code) >= _SHORTEST_ID else ""

    @property
    def words(self) -> set[str]:
        return {word.decode() for words in self._readings for word in words}

    def may_match(self, vocabulary: bytes) -> bool:
        """Given the distinct words of many forms, which are far quicker to look through than their texts."""
        return any(all(contains(vocabulary, word) for word in words) for words in self._readings)

    def matches(self, texts: bytes) -> set[int]:
        """Which of these forms' texts, each ended by `SEPARATOR`, have every word."""
        return {number for words in self._readings for number in _having(texts, words)}


def _is_enough(word: str) -> bool:
    """One Chinese character is a whole word, or a surname."""
    return len(word) > 1 or (word.isalpha() and unicodedata.east_asian_width(word) == "W")


def _national(number: re.Match[bytes]) -> bytes:
    return b" %b " % number[0].translate(None, _PHONE_PUNCTUATION)[-_NATIONAL_DIGITS:]


def _having(texts: bytes, words: Sequence[bytes]) -> Iterator[int]:
    """Each word skips to the next form that has it, so the rarest one sets the pace."""
    start = number = counted_to = 0
    while start < len(texts):
        for word in words:
            if (found := find(texts, word, start)) < 0:
                return
            if (boundary := texts.rfind(SEPARATOR, start, found)) >= 0:
                start = boundary + 1
                break
        else:
            number, counted_to = number + texts.count(SEPARATOR, counted_to, start), start
            yield number
            start = texts.index(SEPARATOR, start) + 1


def excerpt(content: Content, typed: str) -> list[tuple[str, bool]]:
    """The passages round the first matches, in pieces that each say whether they match.
    If no word is there, as when a reference matched, it is the start of the longest text."""
    words, texts = Query(typed).words, [" ".join(text.split()) for text in texts_of(content)]
    pieces: list[tuple[str, bool]] = []
    for text in texts:
        if spans := _first_spans(text, words):
            words -= spans.keys()
            pieces += [(" · ", False)] * bool(pieces) + _passages(text, sorted(spans.values()))
    longest = max(texts, key=len, default="")
    return pieces or _passages(longest, [(_CONTEXT, _CONTEXT)])


def _first_spans(text: str, words: set[str]) -> dict[str, tuple[int, int]]:
    folded = fold(text)
    found = {word: match for word in words if (match := re.search(_pattern(word), folded))}
    ends = list(accumulate(len(fold(character)) for character in text)) if found else []
    return {
        word: (bisect_right(ends, match.start()), bisect_left(ends, match.end()) + 1)
        for word, match in found.items()
    }


def _pattern(word: str) -> str:
    between = "[ ()./-]*" if word.isdecimal() and len(word) > 6 else "'?"
    return between.join(map(re.escape, word))


def _passages(text: str, spans: list[tuple[int, int]]) -> list[tuple[str, bool]]:
    matched = {place for start, end in spans for place in range(start, end)}
    shown = sorted({place for span in spans[:_MOST_PASSAGES] for place in _around(text, *span)})
    marked: list[tuple[str, bool]] = []
    for before, place in zip([-1, *shown], [*shown, len(text)], strict=True):
        marked += [("…", False)] * (place > before + 1) + [(text[place : place + 1], place in matched)]
    return [
        (joined, is_match)
        for is_match, run in groupby(marked, lambda each: each[1])
        if (joined := "".join(character for character, _ in run))
    ]


def _around(text: str, start: int, end: int) -> range:
    """It ends at a space, if one is near."""
    start, end = max(start - _CONTEXT, 0), min(end + _CONTEXT, len(text))
    before = f" {text}".rfind(" ", max(start - _LONGEST_WORD, 0), start + 1)
    after = f"{text} ".find(" ", end, end + _LONGEST_WORD)
    return range(start if before < 0 else before, end if after < 0 else after)
