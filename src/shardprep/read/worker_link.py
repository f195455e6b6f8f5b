"""Keeping a loader and its copies in a `DataLoader`'s workers in the same epoch."""

import ctypes
import multiprocessing.context
import os
import weakref
from typing import Any

from shardprep.errors import OptionError
from shardprep.read.state import State
from shardprep.read.wrappers import accelerate_sharing, in_worker, is_spare_worker


class _Board(ctypes.Structure):
    # Each side writes its own fields, since a worker that reads ahead can outlast its loop.
    _fields_ = (
        ("moves", ctypes.c_int64),
        ("moved_to", ctypes.c_int64),
        ("restored_by", ctypes.c_int64),
        ("reported_after", ctypes.c_int64),
        ("reported", ctypes.c_int64),
    )


class WorkerLink:
    """Carries the epoch between a loader and its copies in workers, through shared memory.

    Without it, new workers would replay the original's epoch, and persistent ones would never
    hear of `set_epoch`.
    """

    def __init__(self, board: Any = None, moves: int = 0, sharing: str = "") -> None:
        self._board, self._moves = board, moves
        self._owner: int | None = None
        self._said: tuple[int, int] | None = None
        self.sharing = sharing
        """How Accelerate was sharing out batches when it spawned this process."""
        _LINKS.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        if multiprocessing.context.get_spawning_popen() is None:
            return WorkerLink, ()
        self.open()
        return WorkerLink, (self._board, self._moves, accelerate_sharing())

    def open(self) -> None:
        # Ranks that were forked or spawned from one loader each need a board of their own.
        if self._owner != os.getpid() and not in_worker():
            self._board = multiprocessing.RawValue(_Board, 0, 0, 0, -1, 0)
            self._owner, self._moves = os.getpid(), 0

    def announce(self, state: State, restored: bool = False) -> None:
        """From the original: the next loop is to start here."""
        if self._owner == os.getpid():
            self._moves += 1
            if restored or not state.legs:
                self._board.restored_by = self._moves if state.legs else 0
            self._board.moved_to, self._board.moves = state.epoch, self._moves

    def announced(self) -> int | None:
        """In a worker: the epoch that the original has moved to, if that is news."""
        if not self._board or not in_worker() or self._board.moves == self._moves:
            return None
        if self._board.restored_by > self._moves:  # The board has no room for a place in an epoch.
            raise OptionError(
                "a state was loaded after the DataLoader's persistent workers had started.\n"
                "Load it before the first loop, or make a new DataLoader."
            )
        self._moves = self._board.moves
        return int(self._board.moved_to)

    def report(self, epoch: int) -> None:
        """From a worker: the epoch of the next loop."""
        # Saying it again could overwrite the report of the worker that has replaced this one.
        is_news = self._said != (epoch, self._moves)
        if self._board and in_worker() and not is_spare_worker() and is_news:
            self._board.reported, self._board.reported_after = self._said = epoch, self._moves

    def reported(self) -> int | None:
        """The epoch that another copy has reached, if one has read since the original moved."""
        linked = self._board and (in_worker() or self._owner == os.getpid())
        if linked and not self._said and self._board.reported_after == self._moves:
            return int(self._board.reported)
        return None


def _open_links() -> None:
    for link in list(_LINKS):
        link.open()


_LINKS: weakref.WeakSet[WorkerLink] = weakref.WeakSet()
os.register_at_fork(before=_open_links)
