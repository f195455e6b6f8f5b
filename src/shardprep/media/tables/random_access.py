"""Reading a text file at any offset, through a copy if it is remote or streamed."""

import os
import weakref
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

from xxhash import xxh3_128_hexdigest

from shardprep.media.tables.compression import CHUNK_BYTES
from shardprep.media.tables.text_file import TextFile
from shardprep.sources.stamps import check_stamp, checked_copy
from shardprep.storage.locks import locked


class RandomAccess:
    """Picklable. Processes with one scratch folder share a copy, which the first of them makes."""

    def __init__(self, file: TextFile, scratch: str) -> None:
        self._file = file
        self.scratch = scratch
        self._opened: BinaryIO | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_opened": None}

    def descriptor(self) -> int:
        """For `os.pread`. It stays open as long as this object lives."""
        return self._open().fileno()

    def chunks(self) -> Iterator[bytes]:
        self._open().seek(0)
        return iter(partial(self._open().read, CHUNK_BYTES), b"")

    def _open(self) -> BinaryIO:
        if self._opened is None:
            self._opened = self._copy() if self._file.streamed else self._stored()
            weakref.finalize(self, self._opened.close)
        return self._opened

    def _stored(self) -> BinaryIO:
        return open(checked_copy(self._file.stamp.path, self._file.stamp, self.scratch), "rb")

    def _copy(self) -> BinaryIO:
        key = ascii((self._file.stamp, self._file.encoding, type(self._file))).encode()
        path = os.path.join(self.scratch, f"text-{xxh3_128_hexdigest(key)}")
        with locked(f"{path}.lock") as lock:
            if not os.path.exists(path):
                # Named after the lock, so that no other process writes it even without flock.
                with open(f"{lock.name}.unfinished", "wb") as copy:
                    copy.writelines(self._file.chunks())
                check_stamp(self._file.stamp.path, self._file.stamp)
                os.replace(copy.name, path)
        return open(path, "rb")
