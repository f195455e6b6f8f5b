"""The user's files: seen by the scan, and read later by a worker."""

import errno
import os
import stat

from shardprep.errors import BadInputError, JobError, StorageError
from shardprep.interface import FileStamp
from shardprep.storage.retry import with_retries

_REASONS = {
    errno.ENOENT: "the file does not exist",
    errno.ENOTDIR: "the file does not exist",
    errno.ELOOP: "the link leads in a circle",
    errno.ENAMETOOLONG: "the path is too long",
    errno.EACCES: "permission to read the file is denied",
    errno.EPERM: "permission to read the file is denied",
}


def stamp_file(root: str, path: str) -> FileStamp:
    """Note a file's size and time. What the file itself is to blame for is a BadInputError."""
    full = os.path.join(root, path)
    try:
        status = os.stat(full)
    except ValueError:
        raise BadInputError("the path holds a character that no file name can") from None
    except OSError as error:
        if error.errno not in _REASONS or not os.path.isdir(root):
            raise explain_fault(full, error) from error
        if error.errno == errno.ENOENT and os.path.islink(full):
            raise BadInputError("the link leads to nothing") from None
        raise BadInputError(_REASONS[error.errno]) from None
    if not stat.S_ISREG(status.st_mode):
        raise BadInputError("it is a folder or a device, not a file")
    return FileStamp(path, status.st_size, status.st_mtime_ns)


def stamp_listed_file(root: str, path: str) -> FileStamp:
    """The same for a path from a table, which may have been written on Windows."""
    if "://" in path:
        raise BadInputError(f"{path}: URLs are not fetched; download the file first")
    try:
        windows = "\\" in path and not os.path.exists(os.path.join(root, path))
        return stamp_file(root, path.replace("\\", "/") if windows else path)
    except BadInputError as error:
        raise BadInputError(f"{path}: {error}") from None


def read_file(root: str, stamp: FileStamp) -> bytes:
    """The file that the scan saw. If it has gone or changed the job fails; nothing is rejected."""
    full = os.path.join(root, stamp.path)

    def read() -> bytes:
        with open(full, "rb", buffering=0) as file:
            check_unchanged(full, stamp, os.fstat(file.fileno()))
            return file.readall()

    try:
        return with_retries(read, OSError, (PermissionError,))
    except OSError as error:
        if isinstance(error, PermissionError) and os.path.exists(full):
            raise BadInputError(_REASONS[errno.EACCES]) from None
        raise explain_fault(full, error) from error


def check_unchanged(path: str, stamp: FileStamp, status: os.stat_result) -> None:
    if (status.st_size, status.st_mtime_ns) != (stamp.size, stamp.modified_ns):
        raise JobError(
            f"{path} changed while the job was running.\n"
            "Once the source is complete, run the command again with --overwrite."
        )


def explain_fault(path: str, error: OSError) -> StorageError:
    return StorageError(
        f"{path} cannot be read: {error.strerror or error}.\n"
        "Once it can, run the same command again; finished shards are kept."
    )
