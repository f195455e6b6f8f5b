"""Samples' ids in a shard: stored strings, or row numbers that cost nothing to store."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from shardprep.format.columns import Columns, join_strings, narrowest


def encode_id(sample_id: str) -> bytes:
    return sample_id.encode("utf-8", "surrogatepass")


def decode_id(stored: bytes) -> str:
    return stored.decode("utf-8", "surrogatepass")


class NamedIds:
    def __init__(self, blocks: bool) -> None:
        self._blocks = blocks
        self._ids: list[bytes] = []

    def add(self, ids: Sequence[str] | NDArray[Any], rows_before: int) -> dict[str, Any]:
        """Take a record's ids, and return the fields that store them in it."""
        self._ids += map(encode_id, ids)
        return {"ids": list(ids)} if self._blocks else {"id": ids[0]}

    def columns(self, rows: int) -> Columns:
        bounds, text = join_strings(self._ids)
        hashes = np.array([xxh3_64_intdigest(stored) for stored in self._ids], np.uint64)
        return {"id_bounds": bounds, "id_bytes": text, "id_hash": hashes}


class NumberedIds:
    """Rows count from 0 in each shard, as a worker cannot know how many came before."""

    def __init__(self) -> None:
        self._next = 0
        self._skipped: list[int] = []

    def add(self, ids: Sequence[str] | NDArray[Any], rows_before: int) -> dict[str, Any]:
        rows = np.asarray(ids, np.int64) + rows_before
        breaks = np.flatnonzero(rows[1:] != rows[:-1] + 1) + 1
        edges = itertools.pairwise([0, *breaks.tolist(), len(rows)])
        ranges = [(rows.item(start), rows.item(stop - 1) + 1) for start, stop in edges]
        for start, stop in ranges:
            if start < self._next:
                raise ValueError("row numbers must go up")
            self._skipped += range(self._next, start)
            self._next = stop
        return {"rows": ranges}

    def columns(self, rows: int) -> Columns:
        if self._next > rows:
            raise ValueError("a row is neither a sample nor a rejection")
        skipped = np.array([*self._skipped, *range(self._next, rows)], np.int64)
        return {"skipped_rows": narrowest(skipped)}


def ids_in(fields: dict[str, Any], first_row: int, most: int) -> list[str]:
    """The ids of a record's samples, from its fields and the first row of its shard."""
    if "rows" in fields:
        if sum(abs(stop - start) for start, stop in fields["rows"]) > most:
            raise ValueError("a record has more rows than it can hold")
        return [
            str(first_row + row) for start, stop in fields["rows"] for row in range(start, stop)
        ]
    return [fields["id"]] if "id" in fields else list(fields["ids"])
