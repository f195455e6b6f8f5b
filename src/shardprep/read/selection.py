"""The samples of one batch, as a collator sees them."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardprep.format.members import FIELDS, bytes_of
from shardprep.interface import Conversion, Members
from shardprep.interface.collator import blames_data, require
from shardprep.read.fetch import ShardReader
from shardprep.read.located import Located


class Selection:
    """Rows `start` to `stop` of some located samples. It is the collator's `StoredSamples`."""

    def __init__(self, shards: ShardReader, located: Located, start: int, stop: int) -> None:
        self._shards = shards
        self._located = located
        self._rows = slice(start, stop)
        self._start = start
        self._count = stop - start
        self._fields: list[dict[str, Any]] | None = None

    def __len__(self) -> int:
        return self._count

    def id_of(self, row: int) -> str:
        return self._located.id_of(self._start + row)

    def column(self, name: str) -> NDArray[Any]:
        rows = self._located.column(name)[self._rows]
        # The index stores the narrowest type, in which arithmetic would overflow.
        return rows.astype(np.int64 if rows.dtype.kind in "iu" else rows.dtype)

    def expect_sizes(self, name: str, sizes: Sequence[int]) -> None:
        stored = self._located.spans(name)[self._rows, 1].tolist()
        require(stored == list(sizes), f"{name} has another size than the index or options say")

    def read_into(
        self, name: str, out: NDArray[Any], then: Callable[[int], object] | None = None
    ) -> None:
        if then is None and self.read_converted(name, out, None):
            return
        memory = bytes_of(out)
        stride = len(memory) // len(out) if len(out) > 1 else 0
        shards = self._located.shards[self._rows].tolist()
        spans = self._located.spans(name)[self._rows].tolist()
        requests = [
            (shards[row], offset, checksum, packed, memory[row * stride : row * stride + size])
            for row, (offset, size, checksum, packed, _) in enumerate(spans)
        ]
        self._shards.read(requests, self.id_of, then)

    def read_converted(self, name: str, out: NDArray[Any], conversion: Conversion | None) -> bool:
        if len(out) != self._count or not out.size:
            return False
        bounds = np.arange(self._count + 1) * (out.nbytes // self._count)
        shards, spans = self._located.shards[self._rows], self._located.spans(name)[self._rows]
        return self._shards.read_directly(shards, spans, bounds, bytes_of(out), conversion)

    def fields(self) -> list[dict[str, Any]]:
        if self._fields is None:  # Several of a batch's fields may ask.
            self._fields = self._read_fields()
        return self._fields

    @blames_data
    def _read_fields(self) -> list[dict[str, Any]]:
        # Each in a row padded with spaces and ended by a comma, so that one call parses them all.
        width = int(self._located.spans(FIELDS)[self._rows, 1].max()) + 1
        text = np.full((len(self), width), ord(" "), np.uint8)
        text[:-1, -1] = ord(",")
        self.read_into(FIELDS, text)
        fields: list[dict[str, Any]] = json.loads(b"[" + text.tobytes() + b"]")
        require(list(map(type, fields)) == [dict] * len(self), "its fields are no JSON object")
        return fields

    @blames_data
    def record(self, row: int) -> tuple[Members, int]:
        index, sample = self._located.index_of(self._start + row)
        members: dict[str, Any] = {name: self._array(row, name) for name in index.members}
        members[FIELDS] = json.loads(members[FIELDS].tobytes())
        return members, index.record_of(sample)[1]

    def _array(self, row: int, name: str) -> NDArray[Any]:
        index, sample = self._located.index_of(self._start + row)
        place = index.place(name, index.record_of(sample)[0])
        array = np.empty(place.shape, place.dtype)
        shard = self._located.shards.item(self._start + row)
        request = (shard, place.offset, place.checksum, place.packed, bytes_of(array))
        self._shards.read([request], lambda _: self.id_of(row))
        return array
