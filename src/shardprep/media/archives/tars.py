"""Listing a tar. `tarfile` takes a damaged or missing header for the end, so the end is checked."""

import tarfile
from collections.abc import Iterator
from typing import Any

from shardprep.errors import BadInputError
from shardprep.media.archives.members import Member, ReadRange, Span

LINK = "it is a link, which is not followed; make the archive with the file itself"

_LONGEST_HEADER = 2**20
_MOST_PADDING = 4 * 2**20


class _Headers:
    """The tar as `tarfile` sees it, which would allocate whatever a header claims."""

    def __init__(self, read: ReadRange) -> None:
        self._read = read
        self._position = 0

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, count: int) -> bytes:
        if not 0 <= count <= _LONGEST_HEADER:
            raise tarfile.ReadError
        data = self._read(self._position, self._position + count)
        self._position += len(data)
        return data


def tar_members(read: ReadRange, size: int) -> Iterator[Member]:
    """In stored order, without folders. Damage raises BadInputError when it is reached."""
    headers: Any = _Headers(read)
    offset = 0
    try:
        tar: Any = tarfile.TarFile(fileobj=headers, encoding="utf-8")
        while info := tar.next():
            tar.members.clear()
            if info.size < 0 or tar.offset <= offset:
                raise tarfile.ReadError
            if tar.offset > size:
                raise BadInputError(_cut_short(size, f", inside {info.name}"))
            offset = tar.offset
            if not info.isdir():
                span = Span(info.offset_data, info.offset_data + info.size, info.size)
                yield Member(info.name, span, _problem(info))
    except (tarfile.TarError, ValueError, IndexError, RecursionError):
        pass  # What lies at the offset tells why.
    _check_end(read, offset, size)


def _problem(info: tarfile.TarInfo) -> str | None:
    if info.issym() or info.islnk():
        return LINK
    if info.issparse():
        return "it is stored as a sparse file; make the tar without --sparse"
    return None if info.isreg() else "it is a device or a pipe, not a file"


def _check_end(read: ReadRange, offset: int, size: int) -> None:
    if size - offset < tarfile.BLOCKSIZE:
        raise BadInputError(_cut_short(size, ""))
    rest = read(offset, min(size, offset + _MOST_PADDING))
    if any(rest[: tarfile.BLOCKSIZE]):
        raise BadInputError(
            f"the tar has a damaged header at byte {offset:,}, and what follows it is lost"
            if offset
            else "it is neither a tar nor a zip, or its start is damaged"
        )
    if size - offset > _MOST_PADDING or rest.strip(b"\0"):
        raise BadInputError(
            f"the tar ends at byte {offset:,} of {size:,}, and the rest is not read; "
            "it is damaged, or several tars were joined"
        )


def _cut_short(size: int, where: str) -> str:
    return f"the tar is cut short at byte {size:,}{where}; copy it again"
