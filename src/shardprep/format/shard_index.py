"""Reading a shard's index: where its members lie, and what is known of its samples."""

import json
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardprep.format.columns import ColumnFile
from shardprep.format.damage import damaged
from shardprep.format.layout import index_name
from shardprep.interface import Rejection
from shardprep.storage import Folder

_NEEDED_BY_BATCHES = ("first_sample", "place.", "checksum.", "sample.")


class ShardTotals(NamedTuple):
    samples: int
    records: int
    rejected: int
    bytes: int
    checksum: int


class Place(NamedTuple):
    """Where the payload of a member lies in its tar, and what it holds."""

    offset: int
    size: int
    checksum: int
    dtype: np.dtype[Any]
    shape: list[int]


def encode_id(sample_id: str) -> bytes:
    return sample_id.encode("utf-8", "surrogatepass")


class ShardIndex:
    """Samples and records are numbered from 0 within the shard."""

    def __init__(self, folder: Folder, number: int, expected_checksum: int | None = None) -> None:
        self._file = ColumnFile(folder, index_name(number), expected_checksum)
        self.checksum = self._file.checksum
        header = self._file.header
        try:
            self.job: str = header["job"]
            self.number: int = header["shard"]
            self.totals = ShardTotals(**header["totals"])
            self.members: list[str] = header["members"]
            self._dtypes = [np.dtype(name) for name in header["dtypes"]]
        except (KeyError, TypeError) as error:
            raise damaged(self._file.label, "it is not the index of a shard") from error
        if any(dtype.kind not in "biufc" for dtype in self._dtypes):
            raise damaged(self._file.label, "it describes an array that does not hold numbers")
        self._blocks = "first_sample" in self._file.names

    def load_for_batches(self) -> None:
        self._file.load(name for name in self._file.names if name.startswith(_NEEDED_BY_BATCHES))

    def check(self) -> None:
        """Read every column, so that damage to any of them raises."""
        self._file.load(self._file.names)

    def record_of(self, sample: int) -> tuple[int, int]:
        """The record that holds a sample, and the sample's place in it."""
        if not self._blocks:
            return sample, 0
        firsts = self._file["first_sample"]
        record = int(firsts.searchsorted(sample, "right")) - 1
        return record, sample - int(firsts[record])

    def place(self, member: str, record: int) -> Place:
        offset, size, dtype, rank, *shape = self._file["place." + member][record].tolist()
        checksum = self._file["checksum." + member].item(record)
        return Place(offset, size, checksum, self._dtypes[dtype], shape[:rank])

    def spans(self, member: str, samples: NDArray[np.int64]) -> NDArray[np.uint64]:
        """For each sample, the offset, size and checksum of a member of its record."""
        records = samples
        if self._blocks:
            records = self._file["first_sample"].searchsorted(samples, "right") - 1
        spans = np.empty((len(records), 3), np.uint64)
        spans[:, :2] = self._file["place." + member][records, :2]
        spans[:, 2] = self._file["checksum." + member][records]
        return spans

    def column(self, name: str) -> NDArray[Any]:
        """One of the recipe's columns, with a row for each sample."""
        return self._file["sample." + name]

    def id_of(self, sample: int) -> str:
        start, stop = self._file["id_bounds"][sample : sample + 2].tolist()
        return self._file["id_bytes"][start:stop].tobytes().decode("utf-8", "surrogatepass")

    def id_hashes(self) -> NDArray[np.uint64]:
        return self._file["id_hash"]

    def rejections(self) -> list[Rejection]:
        if not self.totals.rejected:
            return []
        return [Rejection(*entry) for entry in json.loads(self._file["rejections"].tobytes())]
