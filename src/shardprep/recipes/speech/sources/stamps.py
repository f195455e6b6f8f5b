"""Finding a listed file at the scan, and finding it again, unchanged, in a worker."""

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

from shardprep.errors import BadInputError
from shardprep.interface import FileStamp
from shardprep.sources.stamps import check_unchanged, stamp_listed_file, with_faults_explained
from shardprep.storage.files import join_path

Result = TypeVar("Result")


def find_file(roots: Sequence[str], path: str) -> tuple[str, FileStamp]:
    """The full path and the stamp of the file, under the first of one or two roots to have it."""
    root = roots[-1]
    if len(roots) > 1 and not os.path.isabs(path):
        root = roots[0] if _has(roots[0], path) else root
    stamp = stamp_listed_file(root, path)
    return join_path(root, stamp.path), stamp


def find_again(roots: Sequence[str], stamp: FileStamp) -> str:
    # The plan does not say which root it was, so that it is the same from any working folder.
    paths = [join_path(root, stamp.path) for root in roots]
    return next((near for near in paths[:-1] if os.path.isfile(near)), paths[-1])


def read_stamped(path: str, stamp: FileStamp, read: Callable[[str], Result]) -> Result:
    """Call `read` on the file that the scan saw. If that has gone or changed, the job fails."""

    def read_unchanged() -> Result:
        check_unchanged(path, stamp, os.stat(path))
        try:
            return read(path)
        except BadInputError:
            # A file that is being rewritten looks damaged.
            check_unchanged(path, stamp, os.stat(path))
            raise

    return with_faults_explained(path, read_unchanged)


def _has(root: str, path: str) -> bool:
    if "\\" in path and _has(root, path.replace("\\", "/")):
        return True
    full = f"{root}/{path}"
    # Most paths are not there, which `access` tells without the cost of an exception.
    return "\0" not in path and os.access(full, os.F_OK) and os.path.isfile(full)
