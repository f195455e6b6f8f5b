"""Plain USTAR, written in one pass. Times, owners and modes are fixed."""

import tarfile

from xxhash import xxh3_64

from shardprep.errors import BadInputError
from shardprep.storage import Sink

LARGEST_MEMBER = 8**11 - 1  # The size field holds eleven octal digits.
_BLANK_HEADER = tarfile.TarInfo("").tobuf(tarfile.USTAR_FORMAT)
_BLANK_SUM = int(_BLANK_HEADER[148:154], 8) - sum(_BLANK_HEADER[124:135])


def check_member_size(size: int) -> None:
    if size > LARGEST_MEMBER - tarfile.BLOCKSIZE:
        raise BadInputError(f"it makes an array of {size:,} bytes, and tar holds at most 8 GiB")


def member_header(name: str, size: int) -> bytes:
    """What `tarfile` would write, at a tenth of the cost. `name` is ASCII, of up to 100 bytes."""
    name_field, size_field = name.encode("ascii"), b"%011o" % size
    header = bytearray(_BLANK_HEADER)
    header[: len(name_field)] = name_field
    header[124:135] = size_field
    header[148:154] = b"%06o" % (_BLANK_SUM + sum(name_field) + sum(size_field))
    return bytes(header)


class TarWriter:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._hash = xxh3_64()
        self._padding = b""
        self.size = 0

    @property
    def checksum(self) -> int:
        return self._hash.intdigest()

    def add(self, name: str, prefix: bytes, payload: bytes | memoryview) -> int:
        """Write a member that holds `prefix` and then `payload`. Returns the payload's offset."""
        size = len(prefix) + len(payload)
        self._write(self._padding + member_header(name, size) + prefix)
        offset = self.size
        self._write(payload)
        self._padding = bytes(-size % tarfile.BLOCKSIZE)
        return offset

    def close(self) -> None:
        self._write(self._padding + bytes(2 * tarfile.BLOCKSIZE))

    def _write(self, data: bytes | memoryview) -> None:
        self._sink.write(data)
        self._hash.update(data)
        self.size += len(data)
