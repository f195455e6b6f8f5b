"""A shard's tar, wherever it lies."""

import threading
from dataclasses import dataclass

from shardprep.storage import DiskCache, Folder, OpenFile


@dataclass(frozen=True)
class ShardFile(OpenFile):
    folder: Folder
    name: str
    size: int
    checksum: int
    cache: DiskCache | None

    @property
    def label(self) -> str:
        return self.folder.label(self.name)

    def open(self) -> OpenFile:
        return self if self.folder.remote else self.folder.open(self.name)

    def fetch(
        self, start: int, stop: int, cancelled: threading.Event | None = None
    ) -> bytes | memoryview:
        def download(first: int, end: int) -> bytes:
            return self.folder.read_range(self.name, first, end, cancelled)

        if self.cache is None:
            return download(start, stop)
        return self.cache.read(self._key, self.size, start, stop, download)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        data = self.fetch(offset, offset + len(buffer)) if buffer else b""
        buffer[: len(data)] = data
        return len(data)

    def read_afresh(self, offset: int, buffer: memoryview) -> int:
        """After a failed check, for which the network or the cache may be to blame."""
        if self.cache:
            self.cache.forget(self._key, offset, offset + len(buffer))
        return self.read_into(offset, buffer)

    @property
    def _key(self) -> str:
        return f"{self.checksum:016x}"  # By content, so an overwritten dataset is never served.
