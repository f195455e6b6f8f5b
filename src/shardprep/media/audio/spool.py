"""Decode a recording once for all its segments, whichever processes want them, in any order."""

import fcntl
import hashlib
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

import numpy as np

from shardprep.errors import BadInputError
from shardprep.media.audio.samples import Audio, shape_of
from shardprep.media.audio.segments import Segment, bounds, cut, pick_channel
from shardprep.media.audio.span import Span

_HEADER = struct.Struct("<5Q")
_DTYPES = {2: np.int16, 4: np.float32, 8: np.float64}


class _Header(NamedTuple):
    served: int
    size: int  # Of the whole file. It is written last, so it vouches for the rest.
    rate: int  # 0 if what follows is the reason for a rejection, not samples.
    channels: int
    sample_bytes: int


class Spool:
    """Raw samples in a folder, each recording kept until its last segment has been served.

    A key must change whenever its recording does, or the folder must be emptied between jobs.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def put(self, key: str, audio: Audio) -> None:
        """Keep a recording that has been decoded already."""
        with _locked(self._path(key)) as file:
            _store(file, audio, served=0)

    def cut(
        self, key: str, decode: Callable[[], Audio], segment: Segment | None, uses: int
    ) -> Audio:
        """One of a recording's `uses` segments. Only the first caller runs `decode`."""
        path = self._path(key)
        with _locked(path) as file:
            header = _read_header(file)
            served = header.served + 1 if header else 1
            try:
                if header:
                    file.seek(0)
                    file.write(_HEADER.pack(*header._replace(served=served)))
                    return _load(file, header, segment)
                try:
                    audio = decode()
                except BadInputError as error:
                    _store(file, error, served)
                    raise
                if served < uses:
                    _store(file, audio, served)
            finally:
                if served >= uses:
                    os.unlink(path)
        if segment is None:
            return audio
        # A view would keep the whole recording in memory for as long as the segment.
        return Audio(cut(audio, segment).samples.copy(), audio.rate)

    def _path(self, key: str) -> str:
        digest = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
        return os.path.join(self.folder, digest[:32])


@contextmanager
def _locked(path: str) -> Iterator[BinaryIO]:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    while True:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                current = os.path.samestat(os.stat(path), os.fstat(file.fileno()))
            except FileNotFoundError:
                current = False
            if current:  # The holder that we waited for may have deleted it.
                yield file
                return


def _read_header(file: BinaryIO) -> _Header | None:
    data = os.pread(file.fileno(), _HEADER.size, 0)
    if len(data) < _HEADER.size:
        return None
    header = _Header(*_HEADER.unpack(data))
    return header if header.size == os.fstat(file.fileno()).st_size else None


def _store(file: BinaryIO, outcome: Audio | BadInputError, served: int) -> None:
    file.truncate(0)
    file.seek(_HEADER.size)
    if isinstance(outcome, Audio):
        samples = np.ascontiguousarray(outcome.samples)
        file.write(samples.reshape(-1).data)
        layout = (outcome.rate, samples.shape[1] if samples.ndim > 1 else 1, samples.itemsize)
    else:
        file.write(str(outcome).encode(errors="surrogatepass"))
        layout = (0, 0, 0)
    size = file.tell()
    file.flush()
    file.seek(0)
    file.write(_HEADER.pack(served, size, *layout))


def _load(file: BinaryIO, header: _Header, segment: Segment | None) -> Audio:
    body = Span(file.fileno(), _HEADER.size, header.size - _HEADER.size)
    if not header.rate:
        raise BadInputError(body.read(0, body.size).decode(errors="surrogatepass"))
    frame_bytes = header.channels * header.sample_bytes
    start, stop = bounds(segment, header.rate, body.size // frame_bytes)
    shape = shape_of(stop - start, header.channels)
    samples = body.array(start * frame_bytes, shape, _DTYPES[header.sample_bytes])
    return Audio(pick_channel(samples, segment), header.rate)
