"""Working ahead on threads. Reads, checksums and NumPy release the GIL, so they run in parallel.

`ThreadPoolExecutor` will not do: the garbage collector can close an abandoned loop from any thread,
where its shutdown deadlocks, and it refuses work once the main thread has returned.
"""

import atexit
import itertools
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from shardprep.errors import OptionError

Item = TypeVar("Item")
Result = TypeVar("Result")
Box = SimpleQueue[tuple[Any, BaseException | None]]

_NAME = "shardprep"
_SECONDS_TO_STOP = 5.0


class Crew(Generic[Item]):
    def __init__(self, work: Callable[[Item], object], threads: int) -> None:
        self._work = work
        self._tasks: SimpleQueue[tuple[Item, Box] | None] = SimpleQueue()
        self._stopping = False
        self._process = os.getpid()
        self._threads = [
            threading.Thread(target=self._serve, name=_NAME, daemon=True) for _ in range(threads)
        ]
        _crews.add(self)
        for thread in self._threads:
            thread.start()

    def submit(self, item: Item) -> Box:
        box: Box = SimpleQueue()
        if self._stopping:
            box.put((None, OptionError("this loop was closed.")))
        else:
            self._tasks.put((item, box))
        return box

    def result(self, box: Box) -> Any:
        if os.getpid() != self._process:
            raise OptionError("this loop began before a fork.\nStart a new one in this process.")
        result, error = box.get()
        if error is not None:
            raise error
        return result

    def results(self, items: Iterator[Item], ahead: int) -> Generator[Any, None, None]:
        pending = deque(map(self.submit, itertools.islice(items, ahead)))
        for item in items:
            pending.append(self.submit(item))
            yield self.result(pending.popleft())
        while pending:
            yield self.result(pending.popleft())

    def stop(self, *, wait: bool = False) -> None:
        self._stopping = True
        for _ in self._threads:
            self._tasks.put(None)
        deadline = time.monotonic() + _SECONDS_TO_STOP
        for thread in self._threads if wait or threading.current_thread().name != _NAME else ():
            thread.join(max(0.0, deadline - time.monotonic()))

    def _serve(self) -> None:
        while task := self._tasks.get():
            try:
                if self._stopping:  # Another thread may be waiting for this.
                    raise OptionError("this loop was closed.")
                task[1].put((self._work(task[0]), None))
            except BaseException as error:
                task[1].put((None, error))
            del task  # Or the batch would outlive its last user.


_crews: weakref.WeakSet[Crew[Any]] = weakref.WeakSet()
_loops: weakref.WeakSet[Generator[Any, None, None]] = weakref.WeakSet()


def closing_by_exit(loop: Generator[Item, None, None]) -> "closing[Generator[Item, None, None]]":
    """Like `closing`, but a loop that is still held at exit is closed while modules are whole."""
    _loops.add(loop)
    return closing(loop)


@atexit.register
def _stop_all() -> None:
    # A daemon thread that the interpreter cuts off inside torch aborts the process.
    for crew in list(_crews):
        crew.stop(wait=True)
    for loop in list(_loops):
        with suppress(ValueError):  # Another thread is in it, and ends it on finding no crew.
            loop.close()


def prefetched(
    work: Callable[[Item], Result], items: Iterator[Item], threads: int, ahead: int
) -> Generator[Result, None, None]:
    """`map(work, items)`, in order. A failure is raised in its turn; closing ends the threads."""
    crew = Crew(work, threads)
    try:
        yield from crew.results(items, ahead)
    finally:
        crew.stop()
