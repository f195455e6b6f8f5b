"""Working ahead on threads. Reads, checksums and NumPy release the GIL, so they run in parallel.

`ThreadPoolExecutor` will not do: the garbage collector can close an abandoned loop from any thread,
where its shutdown deadlocks, and it refuses work once the main thread has returned.
"""

import atexit
import itertools
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from shardprep.errors import OptionError

Item = TypeVar("Item")
Result = TypeVar("Result")
Box = SimpleQueue[tuple[Any, BaseException | None]]

_SECONDS_TO_STOP = 5.0


class _Crew(Generic[Item]):
    def __init__(self, work: Callable[[Item], object], threads: int) -> None:
        self._work = work
        self._tasks: SimpleQueue[tuple[Item, Box] | None] = SimpleQueue()
        self._stopping = False
        self._process = os.getpid()
        self._caller = threading.get_ident()
        self._threads = [
            threading.Thread(target=self._serve, name="shardprep", daemon=True)
            for _ in range(threads)
        ]
        _crews.add(self)
        for thread in self._threads:
            thread.start()

    def submit(self, item: Item) -> Box:
        box: Box = SimpleQueue()
        self._tasks.put((item, box))
        return box

    def result(self, box: Box) -> Any:
        if os.getpid() != self._process:
            raise OptionError("this loop began before a fork.\nStart a new one in this process.")
        self._caller = threading.get_ident()
        result, error = box.get()
        if error is not None:
            raise error
        return result

    def stop(self, *, wait: bool = False) -> None:
        self._stopping = True
        for _ in self._threads:
            self._tasks.put(None)
        for thread in self._threads if wait or threading.get_ident() == self._caller else ():
            thread.join(_SECONDS_TO_STOP)

    def _serve(self) -> None:
        while (task := self._tasks.get()) and not self._stopping:
            try:
                task[1].put((self._work(task[0]), None))
            except BaseException as error:
                task[1].put((None, error))
            del task  # Or the batch would outlive its last user.


_crews: weakref.WeakSet[_Crew[Any]] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    # A daemon thread that the interpreter cuts off inside torch aborts the process.
    for crew in list(_crews):
        crew.stop(wait=True)


def prefetched(
    work: Callable[[Item], Result], items: Iterator[Item], threads: int, ahead: int
) -> Generator[Result, None, None]:
    """`map(work, items)`, in order. A failure is raised in its turn; closing ends the threads."""
    crew = _Crew(work, threads)
    try:
        pending = deque(map(crew.submit, itertools.islice(items, ahead)))
        for item in items:
            pending.append(crew.submit(item))
            yield crew.result(pending.popleft())
        while pending:
            yield crew.result(pending.popleft())
    finally:
        crew.stop()
