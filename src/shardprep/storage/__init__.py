"""Where bytes live: datasets' folders and the user's files, on a disk or at an fsspec URL.

Importing this package is cheap. fsspec and botocore are imported when a URL is first used.
"""

import os

from shardprep.storage.cache import DiskCache
from shardprep.storage.files import (
    list_objects,
    local_copy,
    open_file,
    read_range,
    stat_file,
    use_options,
)
from shardprep.storage.folder import FileStat, Folder, OpenFile, RemoteOptions, Sink
from shardprep.storage.local import WORK, LocalFolder
from shardprep.storage.urls import (
    base_name,
    disk_path,
    is_url,
    join_path,
    local_path,
    parent_path,
    redact,
)

__all__ = [
    "WORK",
    "DiskCache",
    "FileStat",
    "Folder",
    "LocalFolder",
    "Location",
    "OpenFile",
    "RemoteOptions",
    "Sink",
    "base_name",
    "disk_path",
    "is_url",
    "join_path",
    "list_objects",
    "local_copy",
    "local_path",
    "open_file",
    "open_folder",
    "parent_path",
    "read_range",
    "redact",
    "stat_file",
    "use_options",
]

Location = str | os.PathLike[str]


def open_folder(location: Location, options: RemoteOptions | None = None) -> Folder:
    """Return the folder at a path or an fsspec URL. It need not exist."""
    text = os.fspath(location)
    if text.startswith("file://"):
        return LocalFolder(local_path(text))
    if "://" not in text:
        return LocalFolder(text)
    from shardprep.storage.remote import RemoteFolder  # fsspec takes 0.1 s to import.

    return RemoteFolder(text, options)
