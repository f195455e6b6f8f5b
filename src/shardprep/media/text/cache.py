"""Remembered ids, per text or per word."""

import numpy as np
from numpy.typing import DTypeLike

from shardprep.media.text import pages
from shardprep.media.text.numbering import new_numbering
from shardprep.media.text.ragged import Counts, Ids, Texts, Tokenize, gather_ragged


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
        self._numbering = new_numbering(self._by_word)
        self._ids: Ids = np.zeros(0, self._dtype)
        self._bounds = np.zeros(1, np.int64)  # Key n has the ids from bounds[n] to bounds[n + 1].
        self._known = 0

    def _remember(self, ids: Ids, lengths: Counts) -> None:
        first, used = self._known + 1, int(self._bounds[self._known])
        self._ids = pages.with_room(self._ids, used, len(ids))
        self._bounds = pages.with_room(self._bounds, first, len(lengths))
        self._ids[used : used + len(ids)] = ids
        self._bounds[first : first + len(lengths)] = used + lengths.cumsum()
        self._known += len(lengths)
