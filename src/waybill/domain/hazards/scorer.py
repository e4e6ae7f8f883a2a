"""Adds up the model's weights for many short texts at once, with no step in Python for each word."""

import re
from collections.abc import Sequence
from itertools import chain, repeat
from struct import Struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from waybill.domain.hazards.lexicon import Concepts, Lexicon
from waybill.domain.hazards.text import LONGEST_WORD, Memo, Passage
from waybill.domain.hazards.weights import Table, Weights, damping, pieces

Array = NDArray[Any]

_WORD = Struct("=4i")
"""Its number among the words that make pairs, its weight in a sentence and in the text, and its sense."""
_is_number = re.compile(r"\d{6}").search  # a phone number says nothing, and each one is new to the cache
_START = 1  # stands before a sentence's first word; 0 is any word that makes no pair


class Scorer:
    """A sense is a set of concepts that some word or phrase has. Sense 0 is the empty set."""

    def __init__(self, lexicon: Lexicon, weights: Weights) -> None:
        self._lexicon = lexicon
        self._weights = weights
        self._words = Memo(self._word, keep=lambda typed: len(typed) <= LONGEST_WORD)
        self._damping = Memo(damping)
        phrases = {word: lexicon.phrases_ending(word) for word in lexicon.phrases}
        senses = chain([frozenset()], lexicon.words.values(), map(lexicon.by_stem, lexicon.stems))
        senses = chain(senses, *map(dict.values, phrases.values()))
        self._senses = {sense: number for number, sense in enumerate(dict.fromkeys(senses))}
        self._members = np.array([[name in sense for name in lexicon.names] for sense in self._senses])
        self._bits = np.packbits(np.pad(self._members, ((0, 0), (0, -len(lexicon.names) % 64))), 1).view(
            np.uint64
        )
        follows = np.array(
            [row.sum(0) for row in map(self._matrix(weights.follows).__getitem__, self._members)]
        )
        self._follows = np.array([follows[:, last].sum(1) for last in self._members], np.int32)
        self._together = self._matrix(weights.together)
        self._text_together = self._matrix(weights.text_together)
        self._index_pairs(phrases)

    def scores(self, texts: Sequence[Sequence[Passage]]) -> tuple[list[float], Array]:
        """Each text's score, and its row of concepts. No text or passage may be empty."""
        passages = list(chain.from_iterable(texts))
        lengths = np.fromiter(map(len, passages), np.intp)
        starts, firsts = _starts(lengths), _starts(np.fromiter(map(len, texts), np.intp))
        weights, text_weights, senses = self._read(passages, lengths, starts)
        bits = np.bitwise_or.reduceat(self._bits[senses], starts)
        everywhere = self._concepts(np.bitwise_or.reduceat(bits, firsts))
        sentences = np.add.reduceat(weights, starts) + _among(self._together, self._concepts(bits))
        wholes = np.add.reduceat(text_weights, starts[firsts]) + _among(self._text_together, everywhere)
        worst = np.maximum.reduceat(sentences * self._damped(lengths), firsts)
        scores = self._weights.bias + worst + wholes * self._damped(np.add.reduceat(lengths, firsts))
        return scores.tolist(), everywhere

    def named(self, row: Array) -> Concepts:
        return frozenset(map(self._lexicon.names.__getitem__, row.nonzero()[0].tolist()))

    def _read(self, passages: Sequence[Passage], lengths: Array, starts: Array) -> tuple[Array, Array, Array]:
        """For each word: its weight in its sentence, its weight in the text, and its sense."""
        packed = b"".join(map(self._words.__getitem__, chain.from_iterable(passages)))
        numbers, weights, text_weights, senses = np.frombuffer(packed, np.int32).reshape(-1, 4).T
        before = np.empty_like(numbers)
        before[1:] = numbers[:-1]
        before[starts] = _START
        keys = numbers.astype(np.int64) << 32 | before
        pairs = self._pair_keys.searchsorted(keys)
        pairs[self._pair_keys[pairs] != keys] = 0
        weights = weights + self._after[pairs]
        senses = np.where(phrases := self._phrases[pairs], phrases, senses)
        telling = senses.nonzero()[0]
        sentence = np.arange(len(lengths)).repeat(lengths)[telling]
        told = senses[telling]
        weights[telling[1:]] += self._follows[told[:-1], told[1:]] * (sentence[:-1] == sentence[1:])
        return weights, text_weights, senses

    def _word(self, typed: str) -> bytes:
        if _is_number(typed):
            return _WORD.pack(0, 0, 0, 0)
        weights, word = self._weights, self._lexicon.respelt(typed[:LONGEST_WORD])
        weight = weights.words.get(word, 0) + sum(map(weights.pieces.get, pieces(word), repeat(0)))
        sense = self._senses[self._lexicon.concepts(word)]
        return _WORD.pack(self._numbers.get(word, 0), weight, weights.text_words.get(word, 0), sense)

    def _index_pairs(self, phrases: dict[str, dict[str, Concepts]]) -> None:
        """Sorted, between an entry for every pair that is not listed and one that no search can pass."""
        after = self._weights.after
        pairs = {(word, first) for table in (after, phrases) for word in table for first in table[word]}
        words = sorted({"", *chain.from_iterable(pairs)})
        self._numbers = numbers = {word: number for number, word in enumerate(words, _START)}
        rows = sorted(
            (
                numbers[word] << 32 | numbers[first],
                after.get(word, {}).get(first, 0),
                self._senses[phrases.get(word, {}).get(first, frozenset())],
            )
            for word, first in pairs
        )
        columns = np.array([(-1, 0, 0), *rows, (1 << 62, 0, 0)], np.int64).T
        self._pair_keys, self._after, self._phrases = map(np.ascontiguousarray, columns)

    def _matrix(self, table: Table) -> Array:
        names = self._lexicon.names
        return np.array([[table.get(row, {}).get(name, 0) for name in names] for row in names], np.int16)

    def _concepts(self, bits: Array) -> Array:
        return np.unpackbits(bits.view(np.uint8), 1, len(self._lexicon.names)).view(bool)

    def _damped(self, lengths: Array) -> Array:
        return np.fromiter(map(self._damping.__getitem__, lengths.tolist()), float)


def _starts(lengths: Array) -> Array:
    return lengths.cumsum() - lengths  # type: ignore[no-any-return]


def _among(weights: Array, sets: Array) -> Array:
    """For each set, the weights of all its pairs. A product of matrices would start the BLAS's threads."""
    owners, members = np.divmod(np.flatnonzero(sets), len(weights))
    return np.bincount(
        owners, np.einsum("ij,ij->i", weights[members], sets[owners], dtype=np.int32), len(sets)
    )
