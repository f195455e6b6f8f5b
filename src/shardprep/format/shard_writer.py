"""Records in; a tar and its index out."""

import json
from collections import Counter, defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest as checksum

from shardprep.format import compression, members
from shardprep.format.columns import narrowest, pack_columns
from shardprep.format.ids import NamedIds, NumberedIds
from shardprep.format.index_checks import MOST_AXES, MOST_IN_A_BLOCK
from shardprep.format.layout import record_key
from shardprep.format.shard_index import ShardTotals
from shardprep.format.tar import TarWriter, check_member_size
from shardprep.interface import Record, Rejection, Tally
from shardprep.storage import Sink


class ShardWriter:
    """Streams records to a sink, and keeps only what the index needs."""

    def __init__(
        self,
        sink: Sink,
        number: int,
        *,
        blocks: bool,
        numbered: bool = False,
        compress: compression.Compression = "none",
    ) -> None:
        self._compressed = compress == "zstd"
        self._tar = TarWriter(sink)
        self._number = number
        self._blocks = blocks
        self._names: tuple[list[str], list[str]] | None = None
        self._ids = NumberedIds() if numbered else NamedIds(blocks)
        self.counts: Counter[str] = Counter()
        self.lines = 0
        self._rows_before = self._lines_before = 0
        self._first_samples = [0]
        self._dtypes: dict[str, int] = {}
        self._places: defaultdict[str, list[tuple[int, ...]]] = defaultdict(list)
        self._checksums: defaultdict[str, list[int]] = defaultdict(list)
        self._packed_sizes: defaultdict[str, list[int]] = defaultdict(list)
        self._columns: defaultdict[str, list[NDArray[Any]]] = defaultdict(list)
        self.rejections: list[Rejection] = []

    @property
    def totals(self) -> ShardTotals:
        records = len(self._first_samples) - 1
        size, digest = (self._tar.size, self._tar.checksum) if records else (0, 0)
        return ShardTotals(self._first_samples[-1], records, len(self.rejections), size, digest)

    @property
    def rows(self) -> int:
        return self._first_samples[-1] + len(self.rejections)

    def start_input(self) -> None:
        """Row and line numbers count from here until the next call."""
        self._rows_before, self._lines_before = self.rows, self.lines

    def add(self, result: Record | Rejection | Tally) -> None:
        if isinstance(result, Rejection):
            self.rejections.append(result.after(self._lines_before))
        elif isinstance(result, Tally):
            self.counts.update({name: int(count) for name, count in result.counts.items()})
            self.lines += result.lines
        else:
            self._add_record(result)

    def _add_record(self, record: Record) -> None:
        arrays = {name: members.storable(array) for name, array in record.arrays.items()}
        columns = {name: np.array(values) for name, values in record.columns.items()}
        self._check(record, arrays, columns)
        key = record_key(self._number, len(self._first_samples) - 1)
        for name, array in arrays.items():
            header = members.npy_header(array.dtype.str, array.shape)
            self._add_member(f"{key}.{members.array_member(name)}", name, header, array)
        ids = self._ids.add(record.ids, self._rows_before)
        fields = np.frombuffer(members.pack_fields({**ids, **record.fields}), np.uint8)
        self._add_member(f"{key}.{members.FIELDS}", members.FIELDS, b"", fields)
        self._first_samples.append(self._first_samples[-1] + len(record.ids))
        for name, values in columns.items():
            self._columns[name].append(values)

    def finish(self, job: str) -> bytes:
        """End the tar, and return its index."""
        self._tar.close()
        # What every batch needs comes first, so that one read fetches it.
        columns = {"first_sample": narrowest(self._first_samples)} if self._blocks else {}
        for name, places in self._places.items():
            width = max(map(len, places))
            padded = [place + (0,) * (width - len(place)) for place in places]
            columns[f"place.{name}"] = narrowest(padded)
            columns[f"checksum.{name}"] = np.array(self._checksums[name], np.uint64)
        for name, sizes in self._packed_sizes.items():
            columns[f"packed.{name}"] = narrowest(sizes)
        for name, values in self._columns.items():
            columns[f"sample.{name}"] = narrowest(np.concatenate(values))
        columns.update(self._ids.columns(self.rows))
        columns["rejections"] = np.frombuffer(json.dumps(self.rejections).encode(), np.uint8)
        header = {
            "job": job,
            "shard": self._number,
            "totals": self.totals._asdict(),
            "lines": self.lines,
            "counts": dict(sorted(self.counts.items())),
            "members": list(self._places),
            "dtypes": list(self._dtypes),
        }
        return pack_columns(header, columns)

    def _add_member(self, path: str, name: str, prefix: bytes, array: NDArray[Any]) -> None:
        payload: bytes | memoryview = members.bytes_of(array)
        if self._compressed and name != members.FIELDS:
            path, prefix, payload = (
                path + compression.SUFFIX,
                b"",
                compression.compress(prefix, payload),
            )
            self._packed_sizes[name].append(len(payload))
        offset = self._tar.add(path, prefix, payload)
        dtype = self._dtypes.setdefault(array.dtype.str, len(self._dtypes))
        self._places[name].append((offset, array.nbytes, dtype, array.ndim, *array.shape))
        self._checksums[name].append(checksum(payload))

    def _check(
        self, record: Record, arrays: dict[str, NDArray[Any]], columns: dict[str, NDArray[Any]]
    ) -> None:
        """Catch a recipe's mistakes before they become a dataset that misleads."""
        count = len(record.ids)
        if isinstance(record.ids, str) or count < 1 or (count > 1 and not self._blocks):
            raise ValueError("a record needs a list of one id, or of more if the recipe has blocks")
        if any(values.shape[:1] != (count,) for values in columns.values()):
            raise ValueError("each column of a record needs one row for each id")
        if record.fields.keys() & {"id", "ids", "rows"}:
            raise ValueError("the fields id, ids and rows are reserved")
        names = (list(arrays), list(columns))
        if self._names not in (None, names):
            raise ValueError(f"one record has the names {self._names}, but another has {names}")
        if len(record.ids) > MOST_IN_A_BLOCK:
            raise ValueError(f"a block holds at most {MOST_IN_A_BLOCK:,} samples")
        if any(array.ndim > MOST_AXES for array in arrays.values()):
            raise ValueError(f"an array has at most {MOST_AXES} axes")
        self._names = names
        for array in arrays.values():
            check_member_size(array.nbytes)
