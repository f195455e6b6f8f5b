"""A run of bytes in memory, in an open file or at a URL, so that one parser serves all."""

import errno
import math
import os
import tempfile
from contextlib import AbstractContextManager, nullcontext
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from shardprep.storage.files import RemoteBytes

_HEADER_BYTES = 1 << 13


class Span:
    """Reads never pass the span's end, so no declared size can cause a large allocation."""

    __slots__ = ("_source", "_start", "size")

    def __init__(self, source: bytes | int | RemoteBytes, start: int, size: int) -> None:
        self._source = source
        self._start = start
        self.size = size

    @classmethod
    def of(cls, data: bytes) -> Self:
        return cls(data, 0, len(data))

    @classmethod
    def at(cls, url: str, size: int, ahead: int = _HEADER_BYTES) -> Self:
        """For one thread. A request fetches at least `ahead` bytes."""
        return cls(RemoteBytes(url, size, ahead), 0, size)

    def in_reach(self) -> "Span":
        """The same bytes, fetched if they are at a URL."""
        return Span.of(self.read(0, self.size)) if isinstance(self._source, RemoteBytes) else self

    def part(self, start: int, stop: int) -> "Span":
        return Span(self._source, self._start + start, max(0, min(stop, self.size) - start))

    def read(self, offset: int, count: int) -> bytes:
        count = min(count, self.size - offset)
        if count <= 0:
            return b""
        at = self._start + offset
        if isinstance(self._source, RemoteBytes):
            return self._source.read(at, count)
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
        """Values that the caller knows to lie inside the span, without an extra copy."""
        at, count = self._start + offset, math.prod(shape)
        if isinstance(self._source, RemoteBytes):
            stop = offset + count * np.dtype(dtype).itemsize
            return self.part(offset, stop).in_reach().array(0, shape, dtype)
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
        """Where `marker` next occurs, or -1."""
        step = 4096
        while offset < self.size:
            found = self.read(offset, step + len(marker) - 1).find(marker)
            if found >= 0:
                return offset + found
            offset += step
            step = min(2 * step, 1 << 20)
        return -1

    def descriptor(self) -> int:
        """A new descriptor of just these bytes, for C code that is not to call back into Python."""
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


class FileSpan:
    """A whole file as a span, until it is closed."""

    __slots__ = ("_file", "span")

    def __init__(self, path: str) -> None:
        self._file = open(path, "rb", buffering=0)  # noqa: SIM115
        self.span = Span(self._file.fileno(), 0, self._file.seek(0, os.SEEK_END))

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Span:
        return self.span

    def __exit__(self, *_: object) -> None:
        self._file.close()


def open_span(file: str | Span) -> AbstractContextManager[Span]:
    """A path on a disk is opened."""
    return FileSpan(file) if isinstance(file, str) else nullcontext(file)


def _shrunk() -> OSError:
    return OSError(errno.EIO, "the file became shorter while it was being read")
