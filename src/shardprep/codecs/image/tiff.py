"""Find the pages of a TIFF file, and open any one of them without visiting the others."""

import io
import struct
from collections.abc import Iterator
from typing import BinaryIO

from shardprep.errors import BadInputError

_DAMAGED = "the TIFF page directory is truncated or damaged"

_NEW_KIND, _OLD_KIND, _WIDTH, _HEIGHT, _BITS = 254, 255, 256, 257, 258
_REDUCED_OR_MASK_BITS = 0b101
_OLD_REDUCED = 2
_INTEGER_TYPES = {1: "B", 3: "H", 4: "I", 16: "Q"}


class TiffFile:
    """A TIFF file in memory. Its pages are independent: a bad one does not hide the next."""

    def __init__(self, data: bytes) -> None:
        self._file = io.BytesIO(data)
        self._offset = _Layout(data).offset
        self.pages = page_offsets(self._file)

    def starting_at(self, page: int) -> BinaryIO:
        """Return the file with this page as its first image, valid until the next call.

        Pillow's `seek` fails on any earlier page that it cannot decode, and reuses their memory.
        """
        pointer = self._offset.pack(self.pages[page])
        self._file.seek(len(pointer))
        if self._file.read(len(pointer)) != pointer:  # The first write copies the whole file.
            self._file.seek(len(pointer))
            self._file.write(pointer)
        self._file.seek(0)
        return self._file


def page_offsets(file: BinaryIO) -> list[int]:
    """List where each page's directory starts. Thumbnails and masks count only if alone."""
    directories = list(_directories(file))
    if not directories:
        raise BadInputError(_DAMAGED)
    pages = [offset for offset, tags in directories if _is_page(tags)]
    return pages or [offset for offset, _ in directories]


def check_depth(file: BinaryIO) -> None:
    """Given a file whose first image Pillow does not open, reject it if its depth may be why."""
    try:
        bits = next(_directories(file))[1].get(_BITS, 8)
    except (BadInputError, StopIteration):
        return
    if 8 < bits <= 64:
        raise BadInputError(
            f"this kind of {bits}-bit TIFF is not supported; convert it to a 16-bit PNG"
        )


class _Layout:
    """The shapes of a directory's fields, which depend on the byte order and on BigTIFF."""

    def __init__(self, head: bytes) -> None:
        self.order = order = "<" if head.startswith(b"II") else ">"
        big = b"+" in head[2:4]
        self.offset = struct.Struct(order + ("Q" if big else "I"))
        self.count = struct.Struct(order + ("Q" if big else "H"))
        self.entry = struct.Struct(order + ("HHQ8s" if big else "HHI4s"))


def _is_page(tags: dict[int, int]) -> bool:
    reduced_or_mask = tags.get(_NEW_KIND, 0) & _REDUCED_OR_MASK_BITS
    return not reduced_or_mask and tags.get(_OLD_KIND) != _OLD_REDUCED


def _directories(file: BinaryIO) -> Iterator[tuple[int, dict[int, int]]]:
    """Yield each directory's offset, and the tags that tell what kind of image it is."""
    end = file.seek(0, io.SEEK_END)

    def read(start: int, length: int) -> bytes:
        if start + length > end:
            raise BadInputError(_DAMAGED)
        file.seek(start)
        return file.read(length)

    def number(start: int, shape: struct.Struct) -> int:
        return int(shape.unpack(read(start, shape.size))[0])

    layout = _Layout(read(0, 4))
    seen: set[int] = set()
    offset = number(layout.offset.size, layout.offset)
    while offset:
        count = number(offset, layout.count)
        if offset in seen or count > 0xFFFF:
            raise BadInputError(_DAMAGED)
        seen.add(offset)
        start, length = offset + layout.count.size, count * layout.entry.size
        tags = {}
        for tag, kind, values, value in layout.entry.iter_unpack(read(start, length)):
            if _NEW_KIND <= tag <= _HEIGHT or (tag == _BITS and values == 1):
                shape = layout.order + _INTEGER_TYPES.get(kind, "I")
                tags[tag] = struct.unpack_from(shape, value.ljust(8, b"\0"))[0]
        # Without a size these are stray bytes, and their link to the next page means nothing.
        if _WIDTH not in tags or _HEIGHT not in tags:
            raise BadInputError(_DAMAGED)
        yield offset, tags
        offset = number(start + length, layout.offset)
