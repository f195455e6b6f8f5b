"""Plain USTAR, written in one pass. Times, owners and modes are fixed."""

import tarfile

from xxhash import xxh3_64

from shardprep.errors import BadInputError
from shardprep.storage import Sink

_LARGEST_MEMBER = 8**11 - 1  # The size field holds eleven octal digits.


def check_member_size(size: int) -> None:
    if size > _LARGEST_MEMBER - tarfile.BLOCKSIZE:
        raise BadInputError(f"it makes an array of {size:,} bytes, and tar holds at most 8 GiB")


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
        member = tarfile.TarInfo(name)
        member.size = len(prefix) + len(payload)
        self._write(self._padding + member.tobuf(tarfile.USTAR_FORMAT) + prefix)
        offset = self.size
        self._write(payload)
        self._padding = bytes(-member.size % tarfile.BLOCKSIZE)
        return offset

    def close(self) -> None:
        self._write(self._padding + bytes(2 * tarfile.BLOCKSIZE))

    def _write(self, data: bytes | memoryview) -> None:
        self._sink.write(data)
        self._hash.update(data)
        self.size += len(data)
