"""Keep a C library's remarks off the terminal."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.RLock()


@contextmanager
def silenced_stderr() -> Iterator[None]:
    """The MP3 decoder prints to descriptor 2, and libsndfile has no switch to stop it."""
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
