"""Reading a text file at any offset, through an anonymous copy if it can only be streamed."""

import os
import tempfile
import weakref
from contextlib import suppress
from typing import Any, BinaryIO

from shardprep.media.tables.text_file import TextFile


class RandomAccess:
    """Picklable. Another process borrows the copy where Linux lets it, or else makes its own."""

    def __init__(self, file: TextFile) -> None:
        self._file = file
        self._opened: BinaryIO | None = None
        self._lent: tuple[str, tuple[int, ...]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_opened": None}

    def descriptor(self) -> int:
        """For `os.pread`. It stays open as long as this object lives."""
        if self._opened is None:
            self._opened = (
                (self._borrow() or self._copy()) if self._file.streamed else self._file.open()
            )
            weakref.finalize(self, self._opened.close)
        return self._opened.fileno()

    def _borrow(self) -> BinaryIO | None:
        if self._lent:
            link, identity = self._lent
            with suppress(OSError):
                if _identity(link) == identity:
                    return open(link, "rb")
        return None

    def _copy(self) -> BinaryIO:
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            copy.writelines(self._file.chunks())
            copy.flush()
        except BaseException:
            copy.close()
            raise
        self._lent = f"/proc/{os.getpid()}/fd/{copy.fileno()}", _identity(copy.fileno())
        return copy


def _identity(file: str | int) -> tuple[int, ...]:
    status = os.stat(file)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
