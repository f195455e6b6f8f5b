"""Locks on files, among processes and hosts. Each also works on a file system without `flock`."""

import errno
import fcntl
import os
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

READ_ONLY_ERRNOS = (errno.EACCES, errno.EPERM, errno.EROFS)

_PROCESS = secrets.token_hex(8)  # Hosts that share a folder can have the same process ids.


@contextmanager
def locked(path: str, *, strict: bool = False) -> Iterator[BinaryIO]:
    """Wait for a file that one thread holds at a time. It and its folder are made if need be.

    The holder may read, write and delete it. Without `flock`, each thread gets a file of its own
    under another name, so `file.name` is always the holder's alone. With `strict`, the OSError
    is raised instead.
    """
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    while True:
        with open(path, "r+b", opener=_open_or_create) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
            except OSError:
                if strict:
                    raise
                break
            if _is_at(path, file.fileno()):
                yield file
                return
    own = f"{path}.{_PROCESS}-{threading.get_native_id()}"
    with open(own, "r+b", opener=_open_or_create) as file:
        yield file


def try_lock(path: str, *, shared: bool) -> int | None:
    """Return a descriptor that holds the lock, or None if it is worth another try.

    Without `flock` everyone gets the lock, and twin writers then publish the same bytes.
    """
    try:
        with suppress(FileExistsError):
            os.mkdir(os.path.dirname(path))
        descriptor = _open_or_create(path, os.O_RDWR)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESTALE):  # The last holder has just left.
            return None
        if error.errno not in READ_ONLY_ERRNOS:
            raise
        # The file is another user's, or this is a read-only dataset, which a rerun only checks.
        if not os.path.exists(path):
            return os.open(os.devnull, os.O_RDONLY)
        descriptor = os.open(path, os.O_RDONLY)
    if _holds(path, descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
        return descriptor
    os.close(descriptor)
    return None


def unlock(path: str, descriptor: int) -> None:
    """Give up what `try_lock` returned. The last holder to leave removes the file."""
    with suppress(OSError):
        if _holds(path, descriptor, fcntl.LOCK_EX):
            os.unlink(path)
    os.close(descriptor)


def _holds(path: str, descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # This file system has no locks.
    with suppress(OSError):
        return _is_at(path, descriptor)
    return False


def _is_at(path: str, descriptor: int) -> bool:
    """Return whether the file still has this name. A lock on a removed file keeps nobody out."""
    try:
        return os.path.samestat(os.stat(path), os.fstat(descriptor))
    except FileNotFoundError:
        return False


def _open_or_create(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT | os.O_NOFOLLOW, 0o666)
