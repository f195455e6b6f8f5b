"""Putting files into the page cache, and taking them out with proof that they are gone."""

import ctypes
import mmap
import os
import time
from pathlib import Path

import numpy as np

_LIBC = ctypes.CDLL(None, use_errno=True)
# Pages that read-ahead is still filling cannot be dropped.
_TRIES, _PAUSE_SECONDS = 20, 0.05


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def flush(folder: Path) -> None:
    """Dirty pages cannot be dropped, and writing them back would fall on a later run."""
    for path in files_in(folder):
        with path.open("rb", 0) as file:
            os.fsync(file.fileno())


def load(folder: Path) -> None:
    """Read whichever files are not wholly in the cache."""
    for path in files_in(folder):
        if not _cached_pages(path).all():
            path.read_bytes()


def evict(folder: Path) -> None:
    cached = files_in(folder)
    for _ in range(_TRIES):
        for path in cached:
            with path.open("rb", 0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if not (cached := [path for path in cached if _cached_pages(path).any()]):
            return
        time.sleep(_PAUSE_SECONDS)
    raise SystemExit(
        f"error: {cached[0]} stays in the page cache, so it cannot be read cold.\n"
        "Set TMPDIR to a folder on a disk, not in memory."
    )


def _cached_pages(path: Path) -> np.ndarray:
    size = path.stat().st_size
    pages = np.zeros(-(-size // mmap.PAGESIZE), np.uint8)
    if size:
        mapped = np.memmap(path, mode="r")
        start, out = (array.ctypes.data_as(ctypes.c_void_p) for array in (mapped, pages))
        if _LIBC.mincore(start, ctypes.c_size_t(size), out):
            raise OSError(ctypes.get_errno(), "mincore failed", str(path))
    return pages & 1
