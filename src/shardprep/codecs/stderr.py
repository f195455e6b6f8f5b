"""Silence for C libraries that print their errors and have no public switch to stop it."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.RLock()


@contextmanager
def silenced_stderr() -> Iterator[None]:
    """Discard what any thread writes to descriptor 2. One thread at a time is in this block."""
    if sys.__stderr__ is None:  # Descriptor 2 may then be any file.
        yield
        return
    with _lock, open(os.devnull, "wb", buffering=0) as nowhere:
        saved = os.dup(2)
        try:
            os.dup2(nowhere.fileno(), 2)
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
