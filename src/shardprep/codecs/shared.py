"""Decode something once for all its uses, whichever processes want it, in any order."""

import hashlib
import math
import os
import struct
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from shardprep.errors import BadInputError
from shardprep.storage.locks import locked

Tagged = tuple[NDArray[Any], int]
"""An array of up to four axes, and a number that goes with it, such as a sample rate."""
Part = Callable[[int, int], tuple[int, int]]
"""From the number and the array's length, the start and stop of the rows that are wanted."""

# Uses served; the file's size, which is written last and so vouches for the rest; the number; the
# dtype's letter, or 0 where a rejection's reason follows instead; the count of axes; their sizes.
_HEADER = struct.Struct("<9Q")


class Spool:
    """Keeps arrays in a folder that lasts for one run, each until its last use has been served."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def use(
        self,
        key: str,
        decode: Callable[[], Tagged],
        uses: int,
        part: Part = lambda _, length: (0, length),
    ) -> Tagged:
        """Serve one of `uses` calls. Only the first runs `decode`; a rejection is kept too."""
        name = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:32]
        path = os.path.join(self._folder, name)
        with locked(path) as file:
            header = _read_header(file)
            served = header[0] + 1 if header else 1
            try:
                if header:
                    os.pwrite(file.fileno(), _HEADER.pack(served, *header[1:]), 0)
                    return _load(file, header, part)
                try:
                    array, number = decode()
                except BadInputError as error:
                    _store(file, str(error).encode(errors="surrogatepass"), [0] * 7)
                    raise
                if served < uses:
                    layout = [number, ord(array.dtype.char), array.ndim, *array.shape, 0, 0, 0]
                    _store(file, array.ravel().data, layout[:7])
            finally:
                if served >= uses:
                    os.unlink(file.name)
        # A view would keep the whole array in memory for as long as the part.
        return array[slice(*part(number, len(array)))].copy(), number


def _read_header(file: BinaryIO) -> tuple[int, ...] | None:
    data = os.pread(file.fileno(), _HEADER.size, 0)
    header = _HEADER.unpack(data) if len(data) == _HEADER.size else None
    return header if header and header[1] == os.fstat(file.fileno()).st_size else None


def _store(file: BinaryIO, body: bytes | memoryview, layout: list[int]) -> None:
    file.truncate(0)
    file.write(bytes(_HEADER.size))
    file.write(body)
    file.flush()
    os.pwrite(file.fileno(), _HEADER.pack(1, file.tell(), *layout), 0)


def _load(file: BinaryIO, header: tuple[int, ...], part: Part) -> Tagged:
    _, _, number, letter, axes, length, *others = header
    file.seek(_HEADER.size)
    if not letter:
        raise BadInputError(file.read().decode(errors="surrogatepass"))
    start, stop = part(number, length)
    array = np.empty((stop - start, *others[: axes - 1]), chr(letter))
    file.seek(start * math.prod(array.shape[1:]) * array.itemsize, os.SEEK_CUR)
    file.readinto(array.reshape(-1).view(np.uint8))  # type: ignore[attr-defined]
    return array, number
