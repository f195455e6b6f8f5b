"""A view of bytes in memory, in an open file or behind a function, so one parser serves all."""

import errno
import math
import os
import tempfile
from collections.abc import Callable
from typing import BinaryIO, Self

import numpy as np
from numpy.typing import DTypeLike

ReadAt = Callable[[int, int], bytes]
"""Gives so many bytes from an offset. It is never asked for any beyond the view's end."""


class ByteView:
    """Reads never pass the view's end, so no declared size can cause a large allocation.

    `name` is that of the file that it covers, if any. Only an MP3 is told by its name.
    """

    __slots__ = ("_source", "_start", "name", "size")

    def __init__(self, source: bytes | int | ReadAt, start: int, size: int, name: str = "") -> None:
        self._source = source
        self._start = start
        self.size = size
        self.name = name

    @classmethod
    def of(cls, data: bytes, name: str = "") -> Self:
        return cls(data, 0, len(data), name)

    @classmethod
    def of_file(cls, file: BinaryIO) -> Self:
        """View all of a file on a disk, for as long as it is open."""
        return cls(file.fileno(), 0, file.seek(0, os.SEEK_END), file.name)

    @property
    def is_lazy(self) -> bool:
        """Whether its bytes are behind a function, so that each read may be costly."""
        return callable(self._source)

    @property
    def is_file(self) -> bool:
        """Whether a library can get the same bytes by opening `name`."""
        return bool(self.name) and isinstance(self._source, int)

    def fetched(self) -> "ByteView":
        """Return a view of the same bytes that is not lazy."""
        return ByteView.of(self.read(0, self.size), self.name) if self.is_lazy else self

    def part(self, start: int, stop: int) -> "ByteView":
        return ByteView(self._source, self._start + start, max(0, min(stop, self.size) - start))

    def read(self, offset: int, count: int) -> bytes:
        count = min(count, self.size - offset)
        if count <= 0:
            return b""
        at = self._start + offset
        if callable(self._source):
            return self._source(at, count)
        if not isinstance(self._source, int):
            return self._source[at : at + count]
        data = os.pread(self._source, count, at)
        while len(data) < count:
            more = os.pread(self._source, count - len(data), at + len(data))
            if not more:
                raise _shrunk()
            data += more
        return data

    def array(self, offset: int, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """Return values that the caller knows to lie inside the view, without an extra copy."""
        at, count = self._start + offset, math.prod(shape)
        if callable(self._source):
            stop = offset + count * np.dtype(dtype).itemsize
            return self.part(offset, stop).fetched().array(0, shape, dtype)
        if not isinstance(self._source, int):
            view = np.frombuffer(self._source, dtype, count, at).reshape(shape)
            return view if view.flags.aligned else view.copy()
        values = np.empty(count, dtype)
        unfilled = values.view(np.uint8).data
        while unfilled:
            done = os.preadv(self._source, [unfilled[: 1 << 30]], at)
            if not done:
                raise _shrunk()
            unfilled, at = unfilled[done:], at + done
        return values.reshape(shape)

    def find(self, marker: bytes, offset: int) -> int:
        """Return where `marker` next occurs, or -1."""
        step = 4096
        while offset < self.size:
            found = self.read(offset, step + len(marker) - 1).find(marker)
            if found >= 0:
                return offset + found
            offset += step
            step = min(2 * step, 1 << 20)
        return -1

    def descriptor(self) -> int:
        """Open a descriptor of just these bytes, for C code that must not call back into Python."""
        source = self._source
        if isinstance(source, int) and not self._start and os.fstat(source).st_size == self.size:
            os.lseek(source, 0, os.SEEK_SET)
            return os.dup(source)
        in_memory = hasattr(os, "memfd_create")
        with open(os.memfd_create("audio"), "w+b") if in_memory else tempfile.TemporaryFile() as f:
            f.write(self.read(0, self.size))
            f.flush()
            os.lseek(f.fileno(), 0, os.SEEK_SET)
            return os.dup(f.fileno())


def _shrunk() -> OSError:
    return OSError(errno.EIO, "the file became shorter while it was being read")
