"""A large text file, seen as UTF-8 bytes with LF endings however it is stored."""

import os
import stat
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import BinaryIO

from shardprep.errors import BadInputError, SourceError
from shardprep.interface import FileStamp
from shardprep.interface.limits import USUAL, Limits
from shardprep.media.tables.byte_lines import lines_of
from shardprep.media.tables.compression import (
    CHUNK_BYTES,
    compression_of,
    no_file_error,
    open_bytes,
    read_chunks,
)
from shardprep.media.tables.decoding import codec_of, decode_chunks, decode_marked, decoding_problem
from shardprep.media.tables.lines import LONGEST_WAIT_FOR_LF, with_lf_endings
from shardprep.media.tables.tab_fields import split_fields
from shardprep.sources.stamps import check_stamp
from shardprep.storage.files import open_file, read_range, stat_file
from shardprep.storage.prefetch import Fetch, Prefetcher
from shardprep.storage.urls import is_url, local_path


class TextFile:
    """Picklable. Offsets count bytes of the UTF-8 view, which is the file itself unless `streamed`.

    A line with bytes that are invalid in the file's encoding is invalid UTF-8 in the view.
    """

    def __init__(self, path: str, encoding: str | None, limits: Limits = USUAL) -> None:
        self.name = path
        self.stamp = stamp_table(path)
        self.encoding = encoding
        self.limits = limits
        with open_bytes(path) as file:
            compressed = compression_of(file.read(16)) is not None
        self._transcoded = _needs_transcoding(path, encoding)
        self.streamed = compressed or self._transcoded
        self.ranged = is_url(path) and not self.streamed

    def open(self) -> BinaryIO:
        """The file as it is stored, which must be the one that was examined."""
        return reopen_table(self.stamp)

    def read_ranges(self, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
        """The bytes from each start to its stop, in a file that is not streamed."""
        path, size, _ = self.stamp
        fetches = [
            Fetch(at, stop - start, partial(read_range, path, start, min(stop, size)))
            for at, (start, stop) in enumerate(ranges)
        ]
        prefetcher = Prefetcher[bytes]()
        prefetcher.expect(fetches if is_url(path) else ())
        return [prefetcher.result(fetch.key, fetch.run) for fetch in fetches]

    def chunks(self, start: int = 0) -> Iterator[bytes]:
        """Only a streamed file is read before `start`."""
        if self.streamed:
            return _without_first(start, self._stream())
        return self._stored_from(start)

    def _stored_from(self, start: int) -> Iterator[bytes]:
        with self.open() as file:
            file.seek(start)
            yield from iter(partial(file.read, CHUNK_BYTES), b"")

    def _stream(self) -> Iterator[bytes]:
        check_stamp(self.stamp.path, self.stamp)
        if not self._transcoded:
            return read_chunks(self.stamp.path)
        texts = with_lf_endings(decode_chunks(self.stamp.path, self.encoding))
        return (text.encode("utf-8", "surrogatepass") for text in texts if text)

    def lines(self, start: int = 0) -> Iterator[tuple[int, bytes]]:
        """Every line, blank ones too, with the offset at which it stops."""
        return lines_of(self.name, self.chunks(start), self.limits, start)

    def fields(self, line: bytes, unquote: bool) -> list[bytes]:
        """Those between its tabs, if the line passes the checks of `decode`."""
        if not line.isascii() or len(line) > self.limits.max_line_length:
            self.decode(line)
        return split_fields(line, unquote)

    def decode(self, line: bytes) -> str:
        """Raises `BadInputError` if the line is too long, or is not valid in the encoding."""
        if len(line) > self.limits.max_line_length:
            raise BadInputError(self.limits.too_long())
        try:
            return line.decode()
        except UnicodeDecodeError:
            text = (
                line.decode("utf-8", "surrogatepass") if self._transcoded else decode_marked(line)
            )
            raise BadInputError(decoding_problem(text) or "it holds half of a character") from None


def _without_first(count: int, chunks: Iterator[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        if count < len(chunk):
            yield chunk[count:]
        count = max(count - len(chunk), 0)


def stamp_table(path: str) -> FileStamp:
    """The size and time of a table that will be opened many times, under its absolute path."""
    path = local_path(path)
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        kind = "a pipe" if stat.S_ISFIFO(os.stat(path).st_mode) else "a device"
        raise SourceError(
            f"{path} is {kind}, which can be read only once. Give a file; it may be compressed."
        )
    if not (found := stat_file(path)) or found.is_folder:
        raise no_file_error(path)
    absolute = path if is_url(path) else os.path.join(os.getcwd(), path)
    return FileStamp(absolute, found.size, found.modified_ns)


def reopen_table(stamp: FileStamp) -> BinaryIO:
    """Offsets mean nothing in a file that has changed, so that is a `JobError`."""
    check_stamp(stamp.path, stamp)
    return open_file(stamp.path)


def _needs_transcoding(path: str, encoding: str | None) -> bool:
    chunks = read_chunks(path)
    start = next(chunks, b"")
    if codec_of(path, start, encoding) != "utf-8":
        return True
    if b"\n" not in start:
        start += b"".join(islice(chunks, LONGEST_WAIT_FOR_LF // CHUNK_BYTES))
    return b"\r" in start and b"\n" not in start
