"""index/assets.idx holds small files that a scan left for readers, such as a tokenizer."""

from collections.abc import Iterator, Mapping

import numpy as np

from shardprep.errors import OptionError
from shardprep.format.columns import ColumnFile, pack_columns, packed_checksum
from shardprep.format.layout import ASSETS, damaged
from shardprep.storage import Folder


def pack_assets(assets: Mapping[str, bytes]) -> bytes:
    """Serialize assets as a column file. Anything but bytes under a string is refused."""
    for name, data in assets.items():
        if not isinstance(name, str) or not isinstance(data, bytes):
            raise OptionError(
                f"survey.assets has {type(data).__name__} under {name!r}.\n"
                "Give bytes, under a name that is a string."
            )
    columns = {name: np.frombuffer(assets[name], np.uint8) for name in sorted(assets)}
    return pack_columns({}, columns)


def assets_checksum(assets: Mapping[str, bytes]) -> str:
    """Return the checksum for the manifest. Without assets it is empty, and there is no file."""
    return f"{packed_checksum(pack_assets(assets)):016x}" if assets else ""


class StoredAssets(Mapping[str, bytes]):
    """A dataset's assets by name. Each is read when it is asked for, and none is cached."""

    def __init__(self, folder: Folder, checksum: str) -> None:
        self._folder = folder
        self._checksum = checksum

    def __iter__(self) -> Iterator[str]:
        return iter(self._open().names if self._checksum else ())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> bytes:
        if not self._checksum or name not in (file := self._open()).names:
            raise KeyError(name)
        return file[name].tobytes()

    def check(self) -> None:
        """Read them all, so that damage to any raises."""
        if self._checksum:
            file = self._open()
            file.load(file.names)

    def _open(self) -> ColumnFile:
        file = ColumnFile(self._folder, ASSETS, int(self._checksum, 16))
        if file.names and file.end > (self._folder.size(ASSETS) or 0):
            raise damaged(file.label, "it ends too early")
        return file
