"""Reading `lexicon.txt`, and choosing which misspellings to put right."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace
from spellchecker import SpellChecker

from training.corpus import FOLDER, Message
from waybill.domain.hazards.lexicon import Concepts, Lexicon
from waybill.domain.hazards.text import plain

_LANGUAGES = {"en": 50_000, "es": 40_000, "fr": 15_000, "pt": 15_000, "de": 10_000, "it": 10_000}
"""How many of each one's commonest words are known to be real."""


def lexicon_for(messages: list[Message]) -> Lexicon:
    lines = [line for line in (FOLDER / "lexicon.txt").read_text("utf-8").splitlines() if line[:1] not in "#"]
    groups = {name: frozenset(rest) for name, sign, *rest in map(str.split, lines) if sign == "="}
    lexicon = _listed(lines, groups)
    seen = Counter(word for message in messages for word in set(plain(message.text).split()))
    telling = [
        word
        for word in seen
        if seen[word] > 1 and len(word) > 2 and lexicon.concepts(word) & groups["telling"]
    ]
    lexicon = replace(lexicon, telling=tuple(sorted(telling, key=lambda word: (seen[word], word))))
    real = {*_dictionary(), *(word for word in seen if seen[word] > 3)}
    return replace(lexicon, correct=frozenset(word for word in real if lexicon.respelt(word) != word))


def _dictionary() -> Iterator[str]:
    for language, count in _LANGUAGES.items():
        words = SpellChecker(language=language).word_frequency.dictionary
        yield from (plain(word) for word, _ in words.most_common(count))


def _listed(lines: list[str], groups: dict[str, Concepts]) -> Lexicon:
    words, stems, exceptions = (defaultdict[str, Concepts](frozenset) for _ in range(3))
    phrases: dict[str, dict[str, Concepts]] = defaultdict(lambda: defaultdict(frozenset))
    names: set[str] = set()
    for concept, _, entries in (line.partition(": ") for line in lines if ": " in line):
        concepts = {concept, *(group for group in ("alarming", "routine") if concept in groups[group])}
        names |= concepts
        for entry in entries.split():
            match plain(entry).split():
                case [word]:
                    (stems if entry[-1] == "*" else exceptions if entry[0] == "-" else words)[word] |= (
                        concepts
                    )
                case [first, second]:
                    phrases[second][first] |= concepts
                case _:
                    raise ValueError(f"lexicon.txt: {entry!r} is not one word or two")
    lexicon = Lexicon(
        names=tuple(sorted(names)),
        words={},
        stems=dict(stems),
        phrases={second: dict(firsts) for second, firsts in phrases.items()},
        incidental=groups["incidental"],
        correct=frozenset(),
        telling=(),
    )
    whole = {word: (words[word] | lexicon.by_stem(word)) - exceptions[word] for word in {*words, *exceptions}}
    return replace(lexicon, words=whole)
