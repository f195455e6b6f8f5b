"""Cutting ordinary TSV rows out of a span all at once, leaving the odd ones to be read one by one.

A line counts as plain only if reading it by itself would give the same result.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from shardprep.media.tables.byte_lines import BOM
from shardprep.media.tables.double_encoding import doubly_encoded_offsets
from shardprep.media.tables.tab_fields import CR, LF, QUOTE, TAB
from shardprep.recipes.triples.sources.later_headers import LaterHeaders
from shardprep.recipes.triples.sources.rows import RowsBuilder

_MAY_EDGE_NUMBER_OR_BLANK = np.isin(np.arange(256), list(b'0123456789+-" \r\x0b\x0c'))


class PlainRows:
    """`data` is whole lines of valid UTF-8, each with its LF."""

    def __init__(
        self, data: bytes, width: int, header: bytes | None, skipped: int, later: LaterHeaders
    ) -> None:
        self._data = data
        codes = np.frombuffer(data, np.uint8)
        breaks = np.flatnonzero(codes <= LF)
        breaks = np.append(-1, breaks[codes[breaks] >= TAB])
        endings = np.flatnonzero(codes[breaks[1:]] == LF) + 1
        self._line_starts = breaks[np.append(0, endings)] + 1
        self.lines = len(endings)

        whole = np.flatnonzero(np.diff(endings, prepend=0) == width)
        edges = breaks[endings[whole, None] + np.arange(-width, 1)]
        starts, stops = edges[:, :-1] + 1, edges[:, 1:]
        stops[:, -1] -= codes[stops[:, -1] - 1] == CR
        first, last = codes[starts], codes[stops - 1]
        odd = (starts >= stops).any(1) | (whole < skipped)
        odd |= (first[:, 0] == BOM[0]) | (last[:, -1] == CR)
        odd |= (first == QUOTE).any(1) & (last == QUOTE).any(1)  # Quotes may enclose a tab.
        odd |= (_MAY_EDGE_NUMBER_OR_BLANK[first] & _MAY_EDGE_NUMBER_OR_BLANK[last]).all(1)
        sizes = stops[:, -1] - starts[:, 0]
        if header:
            odd |= sizes == len(header)
        if (short := np.flatnonzero(sizes <= later.longest)).size:
            initial = np.zeros(256, bool)
            initial[list(later.initials)] = True
            # Numbered texts, such as "query 1, positive 1, negative 1", are no names.
            numbered = ((last[short] >= ord("0")) & (last[short] <= ord("9"))).all(1)
            odd[short] |= initial[first[short]].all(1) & ~numbered
        self._plain, self._starts, self._stops = whole[~odd], starts[~odd], stops[~odd]

    def add_to(self, builder: RowsBuilder) -> Iterator[tuple[int, bytes]]:
        """Adds the plain rows, pausing to yield each other line and its index in its turn."""
        queries = self._cut(self._starts[:, 0], self._stops[:, 0])
        passages = self._cut(self._starts[:, 1:], self._stops[:, 1:])
        nway = self._starts.shape[1] - 1
        is_plain = np.zeros(self.lines, bool)
        is_plain[self._plain] = True
        doubled = self._line_starts.searchsorted(doubly_encoded_offsets(self._data), "right") - 1
        builder.rows.counts["doubly_encoded"] += int(is_plain[np.unique(doubled)].sum())
        line_starts = self._line_starts.tolist()
        done = 0
        for odd_before, index in enumerate(np.flatnonzero(~is_plain).tolist()):
            if (due := index - odd_before) > done:
                builder.add_unscored(queries[done:due], passages[done * nway : due * nway])
                done = due
            yield index, self._data[line_starts[index] : line_starts[index + 1]]
        builder.add_unscored(queries[done:], passages[done * nway :])

    def _cut(self, starts: NDArray[np.intp], stops: NDArray[np.intp]) -> list[bytes]:
        data = self._data
        pairs = zip(starts.ravel().tolist(), stops.ravel().tolist(), strict=True)
        return [data[start:stop] for start, stop in pairs]
