"""Reading a large text table by byte offsets, so that workers can share it out by arithmetic.

However a file is stored, it is seen as UTF-8 with LF endings, and offsets count the bytes of that
view. A plain UTF-8 file is its own view, and can be read from anywhere. Any other is *streamed*:
reaching an offset means reading all that lies before it.
"""

import io
import lzma
import os
import stat
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, BinaryIO, Self, TypeVar

from xxhash import xxh3_128_hexdigest

from shardprep.errors import BadInputError, SourceError
from shardprep.interface import FileStamp
from shardprep.interface.limits import USUAL, Limits
from shardprep.sources.blobs import location_of, open_blob
from shardprep.sources.model import Blob
from shardprep.sources.stamps import check_stamp, checked_copy
from shardprep.sources.tables.text import (
    CHUNK_BYTES,
    ENDING_AND_MARK,
    LONGEST_WAIT_FOR_LF,
    byte_lines,
    codec_of,
    compression_of,
    decode_marked,
    decoding_problem,
    decompress,
    no_file_error,
    open_stored,
    read_chunks,
    to_text,
)
from shardprep.storage import join_path, redact
from shardprep.storage.files import RemoteBytes, read_range, stat_file
from shardprep.storage.locks import locked
from shardprep.storage.prefetch import Fetch, Prefetcher
from shardprep.storage.urls import is_url, local_path

_Result = TypeVar("_Result")

_SEARCH_BYTES = 1 << 13
_LEAST_STEP = 8 << 20


@dataclass(frozen=True)
class TableFile:
    """A table as it is stored. It is opened many times, so it must not change during a job."""

    name: str  # For messages.
    stamp: FileStamp  # Of the file that is or holds the table. Its path is absolute.
    member: tuple[str, Blob] | None = None  # In an archive: the source's root, and its blob.

    @classmethod
    def at(cls, path: str) -> Self:
        """Stamp the file at a path or a URL. A folder, a pipe or no file is a `SourceError`."""
        return cls(path, stamp_table(path))

    @classmethod
    def of(cls, root: str, blob: Blob) -> Self:
        """Take a table that a source has listed."""
        name = join_path(redact(root) if is_url(root) else root, blob.stamp.path)
        root = _absolute(root)
        stamp = blob.stamp._replace(path=location_of(root, blob))
        if not blob.member:
            return cls(name, stamp)
        return cls(name, stamp._replace(size=blob.member.archive_size), (root, blob))

    @property
    def size(self) -> int:
        return self.member[1].stamp.size if self.member else self.stamp.size

    @property
    def zipped(self) -> bool:
        """A zip's member can be read only from its start."""
        member = self.member[1].member if self.member else None
        return member is not None and member.extent.method is not None

    def open(self) -> BinaryIO:
        if not self.member:
            return open_stored(self.stamp.path)
        file = open_blob(*self.member)
        return io.BufferedReader(_ZipMember(self.name, file)) if self.zipped else file

    def read(self, start: int, stop: int) -> bytes:
        """Read a range of bytes, or fewer where the table ends. Any thread may call this."""
        stop = min(stop, self.size)
        if not self.member:
            return read_range(self.stamp.path, start, stop)
        with self.open() as file:
            file.seek(start)
            return file.read(max(stop - start, 0))

    def check(self) -> None:
        """Raise `JobError` if the file has changed, since its offsets then mean nothing."""
        check_stamp(self.stamp.path, self.stamp)


class _ZipMember(io.RawIOBase):
    """Turns the many errors by which zipfile reports damage into a `SourceError`."""

    def __init__(self, name: str, file: BinaryIO) -> None:
        self._name, self._file = name, file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._checked(self._file.read, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._checked(self._file.seek, offset, whence)

    def close(self) -> None:
        self._file.close()
        super().close()

    def _checked(self, call: Callable[..., _Result], *arguments: int) -> _Result:
        try:
            return call(*arguments)
        except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError) as error:
            if getattr(error, "errno", None):  # The disk's fault. bzip2's OSError has no number.
                raise
            raise SourceError(
                f"{self._name}: its zip data is damaged ({error}). Download or pack it again."
            ) from None


def stamp_table(path: str) -> FileStamp:
    """Note the size and time of a file that will be opened many times, under its absolute path."""
    path = local_path(path)
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        kind = "a pipe" if stat.S_ISFIFO(os.stat(path).st_mode) else "a device"
        raise SourceError(
            f"{path} is {kind}, which can be read only once. Give a file; it may be compressed."
        )
    if not (found := stat_file(path)) or found.is_folder:
        raise no_file_error(path)
    return FileStamp(_absolute(path), found.size, found.modified_ns)


def _absolute(path: str) -> str:
    return path if is_url(path) else os.path.join(os.getcwd(), path)


class TextFile:
    """The UTF-8 view of a text file. It can be pickled.

    A line with bytes that are invalid in the file's encoding is invalid UTF-8 in the view.
    """

    place_word = "line"  # What a message calls a line of the view.

    def __init__(self, stored: TableFile, encoding: str | None, limits: Limits = USUAL) -> None:
        self.stored, self.name = stored, stored.name
        self.encoding, self.limits = encoding, limits
        chunks = read_chunks(stored.open())
        start = next(chunks, b"")
        self._transcoded = self._needs_transcoding(decompress(self.name, chain([start], chunks)))
        self.streamed = self._transcoded or stored.zipped or compression_of(start) is not None

    @property
    def ranged(self) -> bool:
        """Each range of such a file is a request of its own, so threads may read it at once."""
        return is_url(self.stored.stamp.path) and not (self.streamed or self.stored.member)

    def chunks(self, start: int = 0) -> Iterator[bytes]:
        """Read the view from an offset on. Only a streamed file is read before `start`."""
        self.stored.check()
        if not self.streamed:
            file = self.stored.open()
            file.seek(start)
            yield from read_chunks(file)
            return
        for chunk in self._stream():
            if start < len(chunk):
                yield chunk[start:]
            start = max(start - len(chunk), 0)

    def lines(self, start: int = 0) -> Iterator[tuple[int, bytes]]:
        """Yield every line, blank ones too, with the offset at which the next one starts."""
        return byte_lines(self.name, self.chunks(start), self.limits, start)

    def text(self) -> Iterator[str]:
        """Read the stored file from its start, as chunks of text."""
        return to_text(self.name, read_chunks(self.stored.open()), self.encoding)

    def read_ranges(self, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
        """Read the bytes from each start to its stop, in a file that is not streamed."""
        fetches = [
            Fetch(at, stop - start, partial(self.stored.read, start, stop))
            for at, (start, stop) in enumerate(ranges)
        ]
        prefetcher = Prefetcher[bytes]()
        prefetcher.expect(fetches if is_url(self.stored.stamp.path) else ())
        return [prefetcher.result(fetch.key, fetch.run) for fetch in fetches]

    def decode(self, line: bytes) -> str:
        """Decode a line. Raises `BadInputError` if it is too long, or invalid in the encoding."""
        if len(line) > self.limits.max_line_length:
            raise BadInputError(self.limits.too_long())
        try:
            return line.decode()
        except UnicodeDecodeError:
            text = (
                line.decode("utf-8", "surrogatepass") if self._transcoded else decode_marked(line)
            )
            raise BadInputError(decoding_problem(text) or "it holds half of a character") from None

    def _stream(self) -> Iterator[bytes]:
        if not self._transcoded:
            return decompress(self.name, read_chunks(self.stored.open()))
        return (text.encode("utf-8", "surrogatepass") for text in self.text() if text)

    def _needs_transcoding(self, chunks: Iterator[bytes]) -> bool:
        start = next(chunks, b"")
        if codec_of(self.name, start, self.encoding) != "utf-8":
            return True
        if b"\n" not in start:
            start += b"".join(islice(chunks, LONGEST_WAIT_FOR_LF // CHUNK_BYTES))
        return b"\r" in start and b"\n" not in start


class RewrittenFile(TextFile):
    """The view of a format whose rows are not lines, rewritten with one row on each line.

    A subclass says how in `_rewritten`.
    """

    def __init__(self, file: TextFile) -> None:
        self.stored, self.name = file.stored, file.name
        self.encoding, self.limits = file.encoding, file.limits
        self.streamed = self._transcoded = True

    def _rewritten(self) -> Iterator[bytes]:
        raise NotImplementedError

    def _stream(self) -> Iterator[bytes]:
        held = bytearray()
        for piece in self._rewritten():
            held += piece
            if len(held) >= CHUNK_BYTES:
                yield bytes(held)
                held.clear()
        yield bytes(held)


class LineRanges:
    """Reads the lines that start in a range of bytes.

    Any order of ranges gives the same lines, but going back in a streamed file starts it again.

    If the file is `ranged`, threads may read at once, and a range is one request as a rule.
    """

    def __init__(self, file: TextFile) -> None:
        self._stamp = file.stored.stamp
        self._longest = file.limits.max_line_length + ENDING_AND_MARK
        self._kept = (
            None if file.ranged else _StreamedBytes(file) if file.streamed else _SeekingBytes(file)
        )

    def read(self, start: int, stop: int) -> tuple[int, bytes]:
        """Give the first line's offset, and the lines with their endings.

        A line that is past the limit may be cut.
        """
        step = max(self._longest, _LEAST_STEP)
        parts = (self._part(at, min(at + step, stop)) for at in range(start, stop, step))
        filled = [part for part in parts if part[1]] or [(stop, b"")]
        return filled[0][0], b"".join(data for _, data in filled)

    def _part(self, start: int, stop: int) -> tuple[int, bytes]:
        read: Callable[[int, int], bytes]
        if self._kept:
            self._kept.begin_at(max(start - 1, 0))
            read = self._kept.read
        else:
            ahead = stop - start + 2 * _SEARCH_BYTES
            read = RemoteBytes(self._stamp.path, self._stamp.size, ahead).read
            read(max(start - 1, 0), 1)
        first = _line_start_from(start, stop, read)
        if first >= stop:
            return first, b""
        bound = stop + self._longest
        data = read(first, (end := _line_start_from(stop, bound, read)) - first)
        return first, data + b"\n" if end >= bound and not data.endswith(b"\n") else data


def _line_start_from(offset: int, bound: int, read: Callable[[int, int], bytes]) -> int:
    """Find the first line that starts at `offset` or later, but give up past `bound`."""
    if offset == 0:
        return 0
    at = offset - 1
    while at < bound and (piece := read(at, _SEARCH_BYTES)):
        if end := piece.find(b"\n") + 1:
            return at + end
        at += len(piece)
    return at


class _SeekingBytes:
    def __init__(self, file: TextFile) -> None:
        self._stored = file.stored
        self._stored.check()
        self._file = self._stored.open()
        weakref.finalize(self, self._file.close)

    def begin_at(self, offset: int) -> None:
        self._stored.check()

    def read(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(max(min(size, self._stored.size - offset), 0))


class _StreamedBytes:
    """Holds what has been read of a streamed file since the last `begin_at`."""

    def __init__(self, file: TextFile) -> None:
        self._file = file
        self._chunks = file.chunks()
        self._held = bytearray()
        self._base = 0

    def begin_at(self, offset: int) -> None:
        if offset < self._base:
            self._restart()
        while self._base + len(self._held) < offset:
            self._base += len(self._held)
            self._held.clear()
            if not self._draw():
                return
        del self._held[: offset - self._base]
        self._base = offset

    def read(self, offset: int, size: int) -> bytes:
        at = offset - self._base
        while len(self._held) < at + size and self._draw():
            pass
        with memoryview(self._held) as held:
            return bytes(held[at : at + size])

    def _restart(self) -> None:
        self._chunks = self._file.chunks()
        self._held = bytearray()
        self._base = 0

    def _draw(self) -> bool:
        try:
            chunk = next(self._chunks, b"")
        except BaseException:
            self._restart()  # A failed generator would look like the end of the file to a retry.
            raise
        self._held += chunk
        return bool(chunk)


class LineCounter:
    """Counts the lines above an offset. Offsets that ascend cost one pass together."""

    def __init__(self, file: TextFile) -> None:
        self._ranges = LineRanges(file)
        self._offset = self._count = 0

    def lines_before(self, offset: int) -> int:
        if offset < self._offset:
            self._offset = self._count = 0
        while self._offset < offset:
            stop = min(self._offset + _LEAST_STEP, offset)
            self._count += self._ranges.read(self._offset, stop)[1].count(b"\n")
            self._offset = stop
        return self._count


class RandomAccess:
    """Reads a view at any offset, through a plain copy if the file is remote or streamed.

    It can be pickled. Processes with one scratch folder share a copy, which the first of them
    makes.
    """

    def __init__(self, file: TextFile, scratch: str) -> None:
        self._file = file
        self.scratch = scratch
        self._opened: BinaryIO | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_opened": None}

    def descriptor(self) -> int:
        """Give a descriptor for `os.pread`, which stays open as long as this object lives."""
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
        stamp = self._file.stored.stamp
        return open(checked_copy(stamp.path, stamp, self.scratch), "rb")

    def _copy(self) -> BinaryIO:
        key = ascii((self._file.stored, self._file.encoding, type(self._file))).encode()
        path = os.path.join(self.scratch, f"text-{xxh3_128_hexdigest(key)}")
        with locked(f"{path}.lock") as lock:
            if not os.path.exists(path):
                # Named after the lock, so that no other process writes it even without flock.
                with open(f"{lock.name}.unfinished", "wb") as copy:
                    copy.writelines(self._file.chunks())
                self._file.stored.check()
                os.replace(copy.name, path)
        return open(path, "rb")
