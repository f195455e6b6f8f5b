"""Stamping a file's size and time in the scan, and noticing later that it has changed.

What a file itself is to blame for is a rejection. A fault of the disk, or a change, fails the job.
"""

import errno
import os
import re
import stat
import unicodedata
from collections.abc import Callable, Sequence
from typing import TypeVar

from shardprep.errors import BadInputError, MissingFileError, StorageError
from shardprep.interface import FileStamp
from shardprep.storage import is_url, join_path, read_range, redact, stat_file
from shardprep.storage.files import changed, local_copy
from shardprep.storage.retry import retry_on_disk
from shardprep.storage.urls import is_web

Result = TypeVar("Result")

ABSENT = "the file does not exist"
_NO_FILE = "it is a folder or a device, not a file"
_REASONS = {
    errno.ENOENT: ABSENT,
    errno.ENOTDIR: ABSENT,
    errno.ELOOP: "the link leads in a circle",
    errno.ENAMETOOLONG: "the path is too long",
    errno.EACCES: "permission to read the file is denied",
    errno.EPERM: "permission to read the file is denied",
}


def stamp_file(root: str, path: str) -> FileStamp:
    """Note a file's size and time. What the file itself is to blame for is a BadInputError."""
    full = join_path(root, path)
    if is_url(full):
        found = stat_file(full)
        if not found or found.is_folder:
            raise BadInputError(_NO_FILE if found else ABSENT)
        return FileStamp(path, found.size, found.modified_ns)
    try:
        status = os.stat(full)
    except ValueError:
        raise BadInputError("the path holds a character that no file name can") from None
    except OSError as error:
        if error.errno not in _REASONS or not (os.path.isdir(root) or is_url(root)):
            raise explain_fault(full, error) from error
        if error.errno == errno.ENOENT and os.path.islink(full):
            raise BadInputError("the link leads to nothing") from None
        raise BadInputError(_REASONS[error.errno]) from None
    if not stat.S_ISREG(status.st_mode):
        raise BadInputError(_NO_FILE)
    return FileStamp(path, status.st_size, status.st_mtime_ns)


def stamp_listed_file(root: str, path: str) -> FileStamp:
    """Stamp a file by a path from a table, which may have been written on Windows or a Mac."""
    try:
        windows = "\\" in path and not exists(join_path(root, path))
        return _stamp_in_any_form(root, path.replace("\\", "/") if windows else path)
    except BadInputError as error:
        shown = redact(path) if "://" in path else path
        raise BadInputError(f"{shown}: {error}") from None


def _stamp_in_any_form(root: str, path: str) -> FileStamp:
    try:
        return stamp_file(root, path)
    except BadInputError as error:
        if str(error) != ABSENT or (stored := _respelled(root, path)) is None:
            raise
    return stamp_file(root, stored)


def _respelled(root: str, path: str) -> str | None:
    """Return the path of a file whose name differs only in Unicode form, as a Mac's often does."""
    if not _other_forms(path) or is_web(path) or redact(path) != path:
        return None
    if is_url(join_path(root, path)):
        return next((each for each in _other_forms(path) if exists(join_path(root, each))), None)
    stored = ""
    for name in re.split("(?<=/)", path):  # A folder and its files may differ in form.
        forms = (stored + each for each in (name, *_other_forms(name)))
        there = (each for each in forms if os.path.lexists(join_path(root, each)))
        stored = next(there, stored + name)
    return stored if stored != path and os.path.lexists(join_path(root, stored)) else None


def _other_forms(name: str) -> list[str]:
    return sorted({unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)} - {name})


def find_file(roots: Sequence[str], path: str) -> tuple[str, FileStamp]:
    """Return a file's full path and stamp, under the first of one or two roots to have it."""
    root = roots[-1]
    if len(roots) > 1 and not os.path.isabs(path):
        root = roots[0] if _has(roots[0], path) else root
    try:
        stamp = stamp_listed_file(root, path)
    except BadInputError:
        if root == roots[0] or not _respelled(roots[0], path.replace("\\", "/")):
            raise
        root, stamp = roots[0], stamp_listed_file(roots[0], path)
    return join_path(root, stamp.path), stamp


def find_again(roots: Sequence[str], stamp: FileStamp) -> str:
    """Return the same path in a worker. A plan names no root, so it is the same from anywhere."""
    paths = [join_path(root, stamp.path) for root in roots]
    return next((near for near in paths[:-1] if os.path.isfile(near)), paths[-1])


def _has(root: str, path: str) -> bool:
    if "\\" in path and _has(root, path.replace("\\", "/")):
        return True
    full = f"{root}/{path}"
    # Most paths are not there, which `access` tells without the cost of an exception.
    return "\0" not in path and os.access(full, os.F_OK) and os.path.isfile(full)


def exists(path: str) -> bool:
    return stat_file(path) is not None if is_url(path) else os.path.exists(path)


def read_file(root: str, stamp: FileStamp, count: int | None = None) -> bytes:
    """Return the file that the scan saw, or its first `count` bytes.

    If it has gone or changed the job fails; nothing is rejected.
    """
    full = join_path(root, stamp.path)
    if is_url(full):
        return _read_url(full, stamp, count)

    def read() -> bytes:
        with open(full, "rb", buffering=0) as file:
            check_unchanged(full, stamp, os.fstat(file.fileno()))
            return file.readall() if count is None else file.read(count)

    return with_faults_explained(full, read)


def read_stamped(path: str, stamp: FileStamp, read: Callable[[], Result]) -> Result:
    """Call `read`, which opens a path or a URL by itself. A file that has changed fails the job."""
    remote = is_url(path)

    def check() -> None:
        if remote:
            check_stamp(path, stamp)
        else:
            check_unchanged(path, stamp, os.stat(path))

    def read_unchanged() -> Result:
        if not remote:
            check()
        try:
            result = read()
        except BadInputError:
            check()  # A file that is being rewritten looks damaged.
            raise
        if remote:  # No open file pins the object, so it is checked after the last request.
            check()
        return result

    return with_faults_explained(path, read_unchanged)


def with_faults_explained(path: str, action: Callable[[], Result]) -> Result:
    """Retry I/O faults, and never let one pass for bad data. A forbidden file is a rejection."""
    try:
        return retry_on_disk(action)
    except OSError as error:
        if isinstance(error, PermissionError) and os.path.exists(path):
            raise BadInputError(_REASONS[errno.EACCES]) from None
        raise explain_fault(path, error) from error


def _read_url(url: str, stamp: FileStamp, count: int | None) -> bytes:
    stop = stamp.size + 1 if count is None else count  # The last byte shows if it has grown.
    try:
        data = read_range(url, 0, stop)
    except MissingFileError:
        raise changed(url) from None
    if len(data) != min(stop, stamp.size):
        raise changed(url)
    return data


def check_unchanged(path: str, stamp: FileStamp, status: os.stat_result) -> None:
    if (status.st_size, status.st_mtime_ns) != (stamp.size, stamp.modified_ns):
        raise changed(path)


def explain_fault(path: str, error: OSError) -> StorageError:
    return StorageError(
        f"{path} cannot be read: {error.strerror or error}.\n"
        "Once it can, run the same command again; finished shards are kept."
    )


def check_stamp(path: str, stamp: FileStamp) -> None:
    """Fail the job unless the file, at a path or a URL, is the one that the scan saw."""
    if (found := stat_file(path)) is None:
        raise explain_fault(redact(path), OSError(errno.ENOENT, os.strerror(errno.ENOENT)))
    if (found.size, found.modified_ns) != (stamp.size, stamp.modified_ns):
        raise changed(path)


def checked_copy(path: str, stamp: FileStamp, scratch: str) -> str:
    copy = local_copy(path, scratch)
    check_stamp(path, stamp)
    return copy
