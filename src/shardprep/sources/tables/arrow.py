"""Arrow's own files, as `datasets` saves them, read as if each record batch were a row group."""

from collections.abc import Iterator, Sequence
from typing import Any

from shardprep.sources.tables.parquet import SIGNATURES as PARQUET_SIGNATURES
from shardprep.sources.tables.parquet import ColumnarFile, ParquetFile
from shardprep.sources.tables.ranges import TableFile
from shardprep.sources.tables.text import LFS_POINTER, refuse_lfs_pointer
from shardprep.storage.files import changed

SIGNATURES = (b"\xff\xff\xff\xff", b"ARROW1")
_FILE_HEADER_BYTES = 8


def columnar_class(head: bytes) -> type[ColumnarFile] | None:
    """Return the class that reads a file which starts with these bytes, if it is no text."""
    if head.startswith(PARQUET_SIGNATURES):
        return ParquetFile
    return ArrowFile if head.startswith(SIGNATURES) else None


def open_columnar(stored: TableFile) -> ColumnarFile | None:
    """Open a Parquet or an Arrow file, or return None for any other."""
    start = stored.read(0, len(LFS_POINTER))
    refuse_lfs_pointer(stored.name, start)
    kind = columnar_class(start[:_FILE_HEADER_BYTES])
    return kind(stored) if kind else None


def reopen_columnar(stored: TableFile) -> ColumnarFile:
    stored.check()
    if not (file := open_columnar(stored)):
        raise changed(stored.name)
    return file


class ArrowFile(ColumnarFile):
    """A stream has no footer, so opening one goes through it all to find its batches."""

    format = "Arrow"

    def _open(self, file: Any) -> tuple[Any, list[int]]:
        import pyarrow.ipc

        self._stream = (
            file if isinstance(file, pyarrow.NativeFile) else pyarrow.PythonFile(file, "r")
        )
        is_file = self._stream.read(_FILE_HEADER_BYTES).startswith(SIGNATURES[1])
        self._stream.seek(_FILE_HEADER_BYTES if is_file else 0)
        messages = pyarrow.ipc.MessageReader.open_stream(self._stream)
        schema = pyarrow.ipc.read_schema(messages.read_next_message())
        self._offsets: list[int] = []
        self._sizes: list[int] = []
        counts, offset = [], self._stream.tell()
        for message in messages:
            if message.type != "record batch":
                raise OSError("it has a dictionary column, which is not read; save it as Parquet")
            counts.append(pyarrow.ipc.read_record_batch(message, schema).num_rows)
            self._offsets.append(offset)
            self._sizes.append(self._stream.tell() - offset)
            offset = self._stream.tell()
        return schema, counts

    def _local_file(self, path: str) -> Any:
        import pyarrow

        return pyarrow.memory_map(path)  # Going through it then touches little but the headers.

    def _group_batches(self, group: int, columns: Sequence[str], rows: int) -> Iterator[Any]:
        import pyarrow.ipc

        data = self._stored.read(self._offsets[group], self._offsets[group] + self._sizes[group])
        message = pyarrow.ipc.read_message(pyarrow.py_buffer(data))
        batch = pyarrow.ipc.read_record_batch(message, self.schema).select(list(columns))
        batch.validate(full=True)  # Nothing else checks its offsets against its buffers.
        return iter([batch])

    def group_bytes(self, group: int) -> int:
        return self._sizes[group]

    def _tail_bytes(self) -> int:
        return 0
