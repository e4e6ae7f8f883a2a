"""Adds up the model's weights for many short texts at once, with no step in Python for each word."""

import re
from collections.abc import Sequence
from itertools import accumulate, chain, repeat
from struct import Struct
from typing import NamedTuple

import numpy as np

from waybill.domain.hazards.kinds import LEARNT, OTHER
from waybill.domain.hazards.lexicon import Concepts
from waybill.domain.hazards.pairs import START, Array, Pairs
from waybill.domain.hazards.text import LONGEST_WORD, Memo, Passage
from waybill.domain.hazards.weights import ModelFile, Table, damping, pieces

_WORD = Struct("=6i")
"""Its number and its offset in `Pairs`, its weight in a sentence and in the text, its sense and its clue."""
_NO_WORD = bytes(_WORD.size)
_is_number = re.compile(r"\d{6}").search  # a phone number says nothing, and each one is new to the cache
_ZEROS = repeat(0)


class Reading(NamedTuple):
    """Of many texts."""

    scores: list[float]
    concepts: Array  # a row for each text
    clues: Array  # one for each word
    bounds: Array  # between the texts' words


class Scorer:
    """A sense is a set of concepts that some word or phrase has. Sense 0 is the empty set.

    A clue is a row of votes for the kinds of hazard. Clue 0 has none, and the concepts' come next.
    """

    def __init__(self, file: ModelFile) -> None:
        self._lexicon = lexicon = file.lexicon
        self._weights = weights = file.weights
        self._words = Memo(
            self._word, keep=lambda typed: len(typed) <= LONGEST_WORD and not _is_number(typed)
        )
        phrases = {word: lexicon.phrases_ending(word) for word in lexicon.phrases}
        senses = chain([frozenset()], lexicon.words.values(), map(lexicon.by_stem, lexicon.stems))
        senses = chain(senses, *map(dict.values, phrases.values()))
        self._senses = {sense: number for number, sense in enumerate(dict.fromkeys(senses))}
        members = np.array([[name in sense for name in lexicon.names] for sense in self._senses])
        bits = np.packbits(np.pad(members, ((0, 0), (0, -len(lexicon.names) % 64))), 1)
        self._bits = bits.view(np.uint64)
        follows = np.einsum("ij,jk->ik", members, self._matrix(weights.follows))
        self._follows = np.einsum("ik,jk->ji", follows, members).astype(np.int32)
        self._together = np.vstack([self._matrix(weights.together), self._matrix(weights.text_together)])
        self._pairs = Pairs(
            weights.after,
            {
                word: {first: self._senses[sense] for first, sense in phrases[word].items()}
                for word in phrases
            },
        )
        clues = dict.fromkeys(["", *map(str.upper, lexicon.names), *file.kinds])
        self._clues = {clue: number for number, clue in enumerate(clues)}
        self._votes = np.array([file.kinds.get(clue, (0,) * len(LEARNT)) for clue in clues])

    def read(self, texts: Sequence[Sequence[Passage]]) -> Reading:
        """No text or passage may be empty."""
        passages = list(chain.from_iterable(texts))
        edges, parts = _edges(passages), _edges(texts)
        starts, firsts, bounds = edges[:-1], parts[:-1], edges[parts]
        lengths = edges[1:] - starts
        packed = b"".join(map(self._words.__getitem__, chain.from_iterable(passages)))
        numbers, offsets, weights, text_weights, senses, clues = (
            np.frombuffer(packed, np.int32).reshape(-1, 6).T
        )
        before = np.concatenate((numbers[:1], numbers[:-1]))
        before[starts] = START
        after, phrases = self._pairs.find(numbers, offsets, before)
        weights, senses = weights + after, np.where(phrases, phrases, senses)
        self._add_follows(weights, senses, lengths)
        bits = np.bitwise_or.reduceat(self._bits.take(senses, 0), starts)
        bits = np.concatenate((bits, np.bitwise_or.reduceat(bits, firsts)))
        concepts = np.unpackbits(bits.view(np.uint8), 1, len(self._lexicon.names))
        # The passages, and then the texts.
        sums = np.concatenate((np.add.reduceat(weights, starts), np.add.reduceat(text_weights, bounds[:-1])))
        sizes = np.concatenate((lengths, bounds[1:] - bounds[:-1]))
        count = len(passages)
        terms = (sums + self._among(concepts, count)) * damping(sizes)
        scores = self._weights.bias + np.maximum.reduceat(terms[:count], firsts) + terms[count:]
        return Reading(scores.tolist(), concepts[count:], clues, bounds)

    def kind(self, reading: Reading, text: int) -> str:
        seen = np.zeros(len(self._votes), bool)
        seen.put(reading.clues[reading.bounds[text] : reading.bounds[text + 1]], True)
        seen[1 : 1 + len(self._lexicon.names)] = reading.concepts[text]
        votes = np.einsum("ij->j", self._votes.take(seen.nonzero()[0], 0)).tolist()
        return LEARNT[votes.index(max(votes))] if any(votes) else OTHER

    def concepts(self, reading: Reading, text: int) -> Concepts:
        return frozenset(map(self._lexicon.names.__getitem__, reading.concepts[text].nonzero()[0].tolist()))

    def _add_follows(self, weights: Array, senses: Array, lengths: Array) -> None:
        telling = (senses > 0).nonzero()[0]
        sentence = np.arange(len(lengths)).repeat(lengths)[telling]
        told = senses[telling]
        weights[telling[1:]] += self._follows[told[:-1], told[1:]] * (sentence[:-1] == sentence[1:])

    def _among(self, sets: Array, sentences: int) -> Array:
        """For each set, the weights of all its pairs. A product of matrices would start the BLAS's threads."""
        size = sets.shape[1]
        owners, members = np.divmod(sets.view(bool).ravel().nonzero()[0], size)
        members[owners.searchsorted(sentences) :] += size
        sums = np.vecdot(self._together.take(members, 0), sets.astype(np.float32).take(owners, 0))
        return np.bincount(owners, sums, len(sets))

    def _word(self, typed: str) -> bytes:
        if _is_number(typed):
            return _NO_WORD
        weights, (word, concepts) = self._weights, self._lexicon.read(typed[:LONGEST_WORD])
        return _WORD.pack(
            *self._pairs.place(word),
            sum(map(weights.pieces.get, pieces(word), _ZEROS), weights.words.get(word, 0)),
            weights.text_words.get(word, 0),
            self._senses[concepts],
            self._clues.get(word, 0),
        )

    def _matrix(self, table: Table) -> Array:
        """Floats multiply sooner, and their sums are exact while they are whole and below 16 million."""
        names = self._lexicon.names
        return np.array([list(map(table.get(row, {}).get, names, _ZEROS)) for row in names], np.float32)


def _edges(parts: Sequence[Sequence[object]]) -> Array:
    return np.fromiter(accumulate(map(len, parts), initial=0), np.intp, len(parts) + 1)
