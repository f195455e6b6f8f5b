"""Reading a shard's index: where its members lie, and what is known of its samples."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardprep.format import index_checks
from shardprep.format.columns import ColumnFile
from shardprep.format.damage import damaged
from shardprep.format.ids import decode_id
from shardprep.format.layout import index_name
from shardprep.format.values import LARGEST_COUNT, is_count, is_tally, number_type, parse_json
from shardprep.interface import Rejection
from shardprep.storage import Folder

_NEEDED_BY_BATCHES = ("first_sample", "place.", "checksum.", "packed.")
_BAD_REJECTIONS = "its rejections cannot be understood"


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
    packed: int
    """The size of the zstd frame that lies there instead, or 0."""
    dtype: np.dtype[Any]
    shape: list[int]


class ShardIndex:
    """Samples and records are numbered from 0 within the shard."""

    def __init__(
        self, folder: Folder, number: int, expected_checksum: int | None = None, first_row: int = 0
    ) -> None:
        self._first_row = first_row
        self._file = ColumnFile(folder, index_name(number), expected_checksum)
        self.checksum = self._file.checksum
        header = self._file.header
        try:
            self.job: str = header["job"]
            self.number: int = header["shard"]
            self.totals = ShardTotals(**header["totals"])
            self.lines: int = header["lines"]
            self.counts: dict[str, int] = header["counts"]
            self.members: list[str] = header["members"]
            self._dtypes = list(map(number_type, header["dtypes"]))
            counts = (self.number, self.lines, *self.totals[:-1])
            if not (all(map(is_count, counts)) and is_tally(self.counts)):
                raise ValueError("a count is impossible")
            if type(self.totals.checksum) is not int or self.totals.checksum >> 64:
                raise ValueError("the checksum is impossible")
            index_checks.check_layout(self._file, self.members, *self.totals[:2])
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(self._file.label, "it is not the index of a shard") from error
        self._ids_checked = False
        self._blocks = "first_sample" in self._file.names
        self._packed = {name for name in self.members if f"packed.{name}" in self._file.names}
        self.numbered = "skipped_rows" in self._file.names

    @property
    def label(self) -> str:
        return self._file.label

    def load_for_batches(self) -> tuple[int, int]:
        """Returns the most bytes that a member takes in memory, and in the tar."""
        # With blocks, a row for each sample would outweigh all the rest.
        needed = _NEEDED_BY_BATCHES if self._blocks else (*_NEEDED_BY_BATCHES, "sample.")
        self._file.load(name for name in self._file.names if name.startswith(needed))
        if self._blocks:
            index_checks.check_blocks(self._file, self.totals.samples)
        return index_checks.check_places(self._file, self.members, self._dtypes, self.totals.bytes)

    def load_ids(self) -> None:
        if self._ids_checked:
            return
        if self.numbered:
            index_checks.check_skipped_rows(self._file, self.totals.samples, self.totals.rejected)
        else:
            self._file.load(["id_bounds", "id_bytes"])
            index_checks.check_named_ids(self._file)
        self._ids_checked = True

    def check(self) -> None:
        """Read every column, so that damage to any of them raises."""
        self._file.load(self._file.names)
        self.load_for_batches()
        self.load_ids()
        self.rejections()
        if "length" in self.column_names:
            self.lengths()

    def record_of(self, sample: int) -> tuple[int, int]:
        """The record that holds a sample, and the sample's place in it."""
        if not self._blocks:
            return sample, 0
        firsts = self._file["first_sample"]
        record = int(firsts.searchsorted(sample, "right")) - 1
        return record, sample - int(firsts[record])

    def first_sample_of(self, record: int) -> int:
        return int(self._file["first_sample"][record]) if self._blocks else record

    def records_of(self, samples: NDArray[np.int64]) -> NDArray[np.int64]:
        if not self._blocks:
            return samples
        return self._file["first_sample"].searchsorted(samples, "right") - 1

    def extents(self, records: NDArray[np.int64]) -> list[list[int]]:
        """Where each record's first payload starts, and its last, the fields, ends."""
        first, last = (self._file["place." + self.members[end]][records] for end in (0, -1))
        return list(np.column_stack([first[:, 0], last[:, :2].sum(1, dtype=np.uint64)]).tolist())

    def first_samples(self) -> NDArray[np.int64]:
        """Where each block starts, and then the count of samples."""
        return self._file["first_sample"].astype(np.int64)

    def place(self, member: str, record: int) -> Place:
        offset, size, dtype, rank, *shape = self._file["place." + member][record].tolist()
        checksum = self._file["checksum." + member].item(record)
        packed = self._file["packed." + member].item(record) if member in self._packed else 0
        return Place(offset, size, checksum, packed, self._dtypes[dtype], shape[:rank])

    def spans(self, member: str, records: NDArray[np.int64]) -> NDArray[np.uint64]:
        """For each record, the first four items of a member's place, and its count of rows."""
        places = self._file["place." + member][records]
        spans = np.zeros((len(records), 5), np.uint64)
        spans[:, :2] = places[:, :2]
        spans[:, 2] = self._file["checksum." + member][records]
        if member in self._packed:
            spans[:, 3] = self._file["packed." + member][records]
        if places.shape[1] > 4:
            spans[:, 4] = places[:, 4]
        return spans

    @property
    def column_names(self) -> list[str]:
        names = (name for name in self._file.names if name.startswith("sample."))
        return [name.removeprefix("sample.") for name in names]

    def column(self, name: str) -> NDArray[Any]:
        """One of the recipe's columns, with a row for each sample."""
        return self._file["sample." + name]

    def lengths(self) -> NDArray[Any]:
        index_checks.check_lengths(self._file, self.column("length"))
        return self.column("length")

    def id_of(self, sample: int) -> str:
        self.load_ids()
        if self.numbered:
            return str(self.rows_of(np.array(sample)))
        start, stop = self._file["id_bounds"][sample : sample + 2].tolist()
        return decode_id(self._file["id_bytes"][start:stop].tobytes())

    def rows_of(self, samples: NDArray[np.int64]) -> NDArray[np.int64]:
        """The numbered samples' rows in the whole source."""
        self.load_ids()
        skipped = self._file["skipped_rows"].astype(np.int64)
        samples_before = skipped - np.arange(len(skipped))
        return np.asarray(self._first_row + samples + samples_before.searchsorted(samples, "right"))

    def sample_at_row(self, row: int) -> int | None:
        """The numbered sample made of one of this shard's rows; None if that was rejected."""
        self.load_ids()
        skipped, own_row = self._file["skipped_rows"].astype(np.int64), row - self._first_row
        before = int(skipped.searchsorted(own_row))
        return None if own_row in skipped[before : before + 1] else own_row - before

    def id_hashes(self) -> NDArray[np.uint64]:
        self._file.expect("id_hash", "u", self.totals.samples)
        return self._file["id_hash"]

    def rejections(self) -> list[Rejection]:
        if not self.totals.rejected:
            return []
        self._file.expect("rejections", "u", range(LARGEST_COUNT))
        try:
            entries = parse_json(self._file["rejections"].tobytes())
        except ValueError:
            entries = None
        sound = isinstance(entries, list) and all(map(index_checks.is_rejection, entries))
        self._file.require(sound and len(entries) == self.totals.rejected, _BAD_REJECTIONS)
        return [Rejection(*entry) for entry in entries]
