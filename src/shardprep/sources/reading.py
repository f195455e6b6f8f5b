"""A worker's side of a source: each planned input as a row again, with its bytes in reach."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from shardprep.errors import BadInputError
from shardprep.interface import Input, Record, Rejection, Tally
from shardprep.sources.blobs import BlobReader
from shardprep.sources.files import parse_sidecar
from shardprep.sources.model import Blob, Row, Source


class OpenRow:
    """A row as a recipe's `encode` gets it. Nothing is read until it is asked for."""

    def __init__(self, row: Row, reader: BlobReader) -> None:
        self.id, self.where, self.blobs = row.id, row.where, row.blobs
        self.values: dict[str, Any] = row.values or {}
        self._sidecars = row.sidecars
        self._reader = reader

    def read(self, number: int = 0) -> bytes:
        """Return the content of one of its blobs."""
        return self._reader.read(self.blobs[number])

    def sidecars(self) -> dict[str, Any] | None:
        """Return what lies beside its file in a WebDataset shard, by extension."""
        if self._sidecars is None:
            return None
        reader = self._reader
        return {
            kind: parse_sidecar(kind, reader.read(blob, any_kind=True), reader.limits)
            for kind, blob in self._sidecars.items()
        }

    def naming_the_file(self) -> AbstractContextManager[None]:
        return naming_the_file(self.where, self.blobs[0])


@contextmanager
def naming_the_file(where: str, blob: Blob) -> Iterator[None]:
    """Start a rejection's reason with a blob's path, unless its row's place does so already."""
    try:
        yield
    except BadInputError as error:
        path = blob.stamp.path
        raise BadInputError(str(error) if where.startswith(path) else f"{path}: {error}") from None


class RowEncoder:
    """An `Encoder` that fetches a shard's blobs ahead, and gives `encode` one row at a time."""

    def __init__(
        self, source: Source, encode: Callable[[OpenRow], Iterable[Record | Rejection | Tally]]
    ) -> None:
        self._reader = BlobReader(source)
        self._encode = encode

    def prefetch(self, inputs: Sequence[Input]) -> None:
        rows = (Row.of(item) for item in inputs if not item.problem)
        self._reader.prefetch([*row.blobs, *(row.sidecars or {}).values()] for row in rows)

    def __call__(self, item: Input) -> Iterable[Record | Rejection | Tally]:
        return self._encode(self.open(item))

    def open(self, item: Input) -> OpenRow:
        return OpenRow(Row.of(item), self._reader)
