"""Where bytes live. Every failure here leaves as a StorageError that names the file."""

import os
import urllib.parse

from shardprep.storage.cache import DiskCache
from shardprep.storage.folder import Folder, OpenFile, Sink
from shardprep.storage.local import WORK, LocalFolder
from shardprep.storage.options import RemoteOptions

__all__ = [
    "WORK",
    "DiskCache",
    "Folder",
    "LocalFolder",
    "Location",
    "OpenFile",
    "RemoteOptions",
    "Sink",
    "open_folder",
]

Location = str | os.PathLike[str]


def open_folder(location: Location, options: RemoteOptions | None = None) -> Folder:
    """The folder at a path or an fsspec URL. It need not exist."""
    text = os.fspath(location)
    if text.startswith("file://"):
        path = text.removeprefix("file://")  # fsspec leaves these unescaped, and pathlib does not.
        return LocalFolder(path if os.path.lexists(path) else urllib.parse.unquote(path))
    if "://" not in text:
        return LocalFolder(text)
    from shardprep.storage.remote import RemoteFolder  # fsspec takes 0.1 s to import.

    return RemoteFolder(text, options)
