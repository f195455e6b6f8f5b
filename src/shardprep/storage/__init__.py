"""Where bytes live. Every failure here leaves as a StorageError that names the file."""

import os

from shardprep.storage.cache import DiskCache
from shardprep.storage.folder import Folder, OpenFile, Sink
from shardprep.storage.local import WORK, LocalFolder
from shardprep.storage.options import RemoteOptions
from shardprep.storage.source_stat import SourceStat
from shardprep.storage.sources import (
    join_source,
    list_source,
    local_copy,
    open_file,
    parent_source,
    read_source,
    stat_source,
    use_options,
)
from shardprep.storage.urls import base_name, disk_path, is_url, local_path, redact

__all__ = [
    "WORK",
    "DiskCache",
    "Folder",
    "LocalFolder",
    "Location",
    "OpenFile",
    "RemoteOptions",
    "Sink",
    "SourceStat",
    "base_name",
    "disk_path",
    "is_url",
    "join_source",
    "list_source",
    "local_copy",
    "local_path",
    "open_file",
    "open_folder",
    "parent_source",
    "read_source",
    "redact",
    "stat_source",
    "use_options",
]

Location = str | os.PathLike[str]


def open_folder(location: Location, options: RemoteOptions | None = None) -> Folder:
    """The folder at a path or an fsspec URL. It need not exist."""
    text = os.fspath(location)
    if text.startswith("file://"):
        return LocalFolder(local_path(text))
    if "://" not in text:
        return LocalFolder(text)
    from shardprep.storage.remote import RemoteFolder  # fsspec takes 0.1 s to import.

    return RemoteFolder(text, options)
