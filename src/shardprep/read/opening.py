"""A dataset's folder, and how far its links may lead."""

import os

from shardprep.format.layout import MANIFEST
from shardprep.storage import Folder, LocalFolder, Location, RemoteOptions, open_folder


def open_for_reading(
    path: Location, options: RemoteOptions | None = None, *, follow_links: bool = False
) -> Folder:
    folder = open_folder(path, options)
    if isinstance(folder, LocalFolder):
        # Hugging Face's cache and `cp -s` hold only links, which all lead to one other folder.
        home = os.path.dirname(os.path.realpath(folder.address(MANIFEST)))
        folder.link_roots.append(os.sep if follow_links else home)
    return folder
