"""What two words in a row add to a sentence, found for many pairs at once and with no search."""

from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from waybill.domain.hazards.weights import Table

Array = NDArray[Any]

START = 1  # stands before a sentence's first word; 0 is any word that makes no pair


class Pairs:
    """A sparse table, packed by row displacement: a pair's slot is its second word's offset plus its first
    word's number. The slot names the second word, since one row's gaps hold the pairs of others."""

    def __init__(self, weights: Table, senses: Table) -> None:
        """Each is by the second word and then the first."""
        rows = {word: [*weights.get(word, ()), *senses.get(word, ())] for word in weights | senses}
        words = dict.fromkeys(chain([""], rows, *rows.values()))
        self._numbers = numbers = {word: number for number, word in enumerate(words, START)}
        self._offsets: dict[str, int] = {}
        taken = 0  # a bit for each slot
        for word in sorted(rows, key=lambda word: -len(rows[word])):
            clashes = 0
            for first in rows[word]:
                clashes |= taken >> numbers[first]
            self._offsets[word] = offset = (clashes ^ (clashes + 1)).bit_length() - 1  # its lowest gap
            for first in rows[word]:
                taken |= 1 << offset + numbers[first]
        slots = np.zeros((3, taken.bit_length() + len(words) + START), np.int32)
        self._owners, self._weights, self._senses = slots
        for table, column in ((weights, self._weights), (senses, self._senses)):
            for word, row in table.items():
                for first, value in row.items():
                    slot = self._offsets[word] + numbers[first]
                    self._owners[slot], column[slot] = numbers[word], value

    def place(self, word: str) -> tuple[int, int]:
        """Its number and its offset."""
        return self._numbers.get(word, 0), self._offsets.get(word, 0)

    def find(self, numbers: Array, offsets: Array, before: Array) -> tuple[Array, Array]:
        """Each pair's weight and sense. Slot 0 is empty, and stands for every pair that is not listed."""
        slots = np.add(offsets, before, dtype=np.intp)
        slots *= self._owners[slots] == numbers
        return self._weights[slots], self._senses[slots]
