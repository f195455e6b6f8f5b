"""Remember the ids of texts or words, within a budget of bytes.

A key is a whole text or, with `by_word`, each stretch of it between ASCII spaces. Distinct keys are
numbered in order of first appearance, and a key's number finds its ids.
"""

import mmap
import sys
from itertools import islice
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shardprep import kernels
from shardprep.codecs.text.ragged import Counts, Ids, Texts, Tokenize, gather_ragged

_LEAST_BYTES = 64 << 20  # Address space is free, and this much is seldom outgrown.


class IdCache:
    """Passes to `tokenize` only the texts, or the words, that it has not seen.

    A call that leaves more than `budget` bytes behind empties the cache. That needs no bookkeeping
    on hits, and what is frequent comes back at once.
    """

    def __init__(self, tokenize: Tokenize, dtype: DTypeLike, budget: int, *, by_word: bool) -> None:
        self._tokenize = tokenize
        self._dtype = dtype
        self._budget = budget
        self._by_word = by_word
        self._empty()

    def __call__(self, texts: Texts) -> tuple[Ids, Counts]:
        try:
            numbers, totals, new_keys = self._numbering.number(texts)
            if len(new_keys.ends):
                self._remember(*self._tokenize(new_keys))
        except BaseException:
            self._empty()  # Some keys now have a number but no ids.
            raise
        starts = self._bounds.take(numbers)
        lengths = self._bounds[1:].take(numbers) - starts
        ids = gather_ragged(self._ids, starts, lengths)
        if self._by_word:
            ends = np.zeros(len(lengths) + 1, np.int64)
            np.cumsum(lengths, out=ends[1:])
            lengths = np.diff(ends[totals], prepend=0)
        held = self._bounds[: self._known].nbytes + self._ids[: self._bounds[self._known]].nbytes
        if self._numbering.nbytes + held > self._budget:
            self._empty()
        return ids, lengths

    def _empty(self) -> None:
        self._numbering = (
            TableNumbering(kernels.native, self._by_word)
            if kernels.native
            else DictNumbering(self._by_word)
        )
        self._ids: Ids = np.zeros(0, self._dtype)
        self._bounds = np.zeros(1, np.int64)  # Key n has the ids from bounds[n] to bounds[n + 1].
        self._known = 0

    def _remember(self, ids: Ids, lengths: Counts) -> None:
        first, used = self._known + 1, int(self._bounds[self._known])
        self._ids = _with_room(self._ids, used, len(ids))
        self._bounds = _with_room(self._bounds, first, len(lengths))
        self._ids[used : used + len(ids)] = ids
        self._bounds[first : first + len(lengths)] = used + lengths.cumsum()
        self._known += len(lengths)


class Numbered(NamedTuple):
    """The keys of some texts as numbers, and those keys that had no number before."""

    numbers: Counts  # One for each key of each text.
    totals: Counts  # How many of those there are up to the end of each text.
    new_keys: Texts


class TableNumbering:
    """Numbers keys with the C hash table, whose buffers it owns."""

    def __init__(self, native: ModuleType, by_word: bool) -> None:
        self._number_keys = native.number_keys
        self._by_word = by_word
        self._slots = np.zeros(0, np.uint64)
        self._bounds = np.zeros(1, np.int64)
        self._keys = np.zeros(0, np.uint8)
        self.known = 0

    @property
    def nbytes(self) -> int:
        return (
            self._slots.nbytes + self._bounds[: self.known].nbytes + int(self._bounds[self.known])
        )

    @property
    def table(self) -> tuple[Any, ...]:
        return self._slots, self._bounds, self._keys, self.known

    def number(self, texts: Texts) -> Numbered:
        data, ends = texts
        most = len(ends) + (int(np.count_nonzero(data == ord(" "))) if self._by_word else 0)
        self._make_room(most, len(data))
        before = self.known
        numbers, totals = self._run(data, ends, self._by_word, most)
        bounds = self._bounds[before : self.known + 1]
        new_keys = Texts(self._keys[bounds[0] : bounds[-1]].copy(), bounds[1:] - bounds[0])
        return Numbered(numbers[: totals.max(initial=0)], totals, new_keys)

    def _run(self, data: NDArray[np.uint8], ends: Counts, by_word: bool, most: int) -> list[Counts]:
        outputs = [np.empty(most, np.int64), np.empty_like(ends)]
        self.known = self._number_keys(*self.table, data, ends, by_word, *outputs)
        return outputs

    def _make_room(self, keys: int, size: int) -> None:
        self._bounds = _with_room(self._bounds, self.known + 1, keys)
        self._keys = _with_room(self._keys, int(self._bounds[self.known]), size)
        slots = (self.known + keys) * 3 // 2
        if len(self._slots) < slots:
            self._slots = _mapped_zeros(1 << slots.bit_length(), np.uint64)
            ends, self.known = self._bounds[1 : self.known + 1], 0
            self._run(self._keys, ends, False, len(ends))


class DictNumbering:
    """Gives the same numbers where the C kernels were not compiled."""

    _OBJECTS_PER_KEY = 96  # A bytes object's header and an int, as the allocator rounds them.

    def __init__(self, by_word: bool) -> None:
        self._by_word = by_word
        self._numbers: dict[bytes, int] = {}
        self._key_bytes = 0

    @property
    def nbytes(self) -> int:
        objects = self._OBJECTS_PER_KEY * len(self._numbers)
        return sys.getsizeof(self._numbers) + objects + self._key_bytes

    def number(self, texts: Texts) -> Numbered:
        known, before = self._numbers, len(self._numbers)
        numbers: list[int] = []
        totals = []
        for text in texts.unpack():
            keys = filter(None, text.split(b" ")) if self._by_word else [text]
            numbers += [known.setdefault(key, len(known)) for key in keys]
            totals.append(len(numbers))
        new_keys = list(islice(reversed(known), len(known) - before))[::-1]
        self._key_bytes += sum(map(len, new_keys))
        return Numbered(
            np.array(numbers, np.int64), np.array(totals, np.int64), Texts.pack(new_keys)
        )


def _mapped_zeros(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return an array that takes memory only where written, and frees it all when dropped.

    On the heap, growing and emptying a cache leaves holes nearly as large as the cache itself.
    """
    pages = mmap.mmap(-1, count * np.dtype(dtype).itemsize, access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, dtype)


def _with_room(array: NDArray[Any], used: int, more: int) -> NDArray[Any]:
    """Return the array, or a longer one that starts with the same `used` values."""
    if used + more <= len(array):
        return array
    longer = _mapped_zeros(max(4 * (used + more), _LEAST_BYTES // array.itemsize), array.dtype)
    longer[:used] = array[:used]
    return longer
