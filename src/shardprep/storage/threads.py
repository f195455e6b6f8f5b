"""The package's one thread pool, and the ordered maps that are built on it.

`ThreadPoolExecutor` will not do. It makes the interpreter wait for a stalled request at exit, it
refuses work once the main thread has returned, and its shutdown can deadlock when the garbage
collector closes an abandoned loop.
"""

import atexit
import itertools
import math
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from shardprep.errors import OptionError
from shardprep.storage.folder import Folder

Item = TypeVar("Item")
Result = TypeVar("Result")

REQUESTS = 32
"""How many requests one caller keeps in flight."""

_THREAD_NAME = "shardprep"
_FIRST_REQUESTS = 4
_MOST_FREE_ITEMS = 1024  # That may wait behind one that is on a thread.


class ThreadPool:
    """Runs calls on up to `threads` daemon threads, which last until the pool is closed.

    Closing it, and the interpreter's exit, wait up to `grace` seconds for the calls that have
    begun. Those that have not fail with an OptionError.
    """

    def __init__(self, threads: int, *, grace: float = 5.0) -> None:
        self._size = threads
        self._grace = grace
        self._threads: list[threading.Thread] = []
        self._submitted = itertools.count()
        self._queue: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._closed = False
        _pools.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, work: Callable[..., Result], /, *arguments: Any) -> Future[Result]:
        """Queue a call, from any thread. The future cannot be cancelled."""
        future = _ProcessFuture[Result]()
        if self._closed:
            _settle(future, _refuse)
            return future
        self._queue.put((future, partial(work, *arguments)))
        if next(self._submitted) < self._size:
            thread = threading.Thread(target=self._serve, name=_THREAD_NAME, daemon=True)
            thread.start()
            self._threads.append(thread)
        return future

    def map(
        self,
        work: Callable[[Item], Result],
        items: Iterable[Item],
        window: int,
        *,
        cost: Callable[[Item], int] | None = None,
        first_window: int | None = None,
    ) -> Generator[Result, None, None]:
        """Yield what `map(work, items)` would, raising each error in its turn.

        Items are submitted until those not yet yielded cost `window` in all. Each costs 1 unless
        `cost` says otherwise, and one that costs 0 runs on the caller's thread. The window can
        start at `first_window`, and then grows by the cost of each result.
        """
        waiting: deque[tuple[int, Callable[[], Result]]] = deque()
        busy, allowed = 0, first_window or window
        for item in items:
            if price := cost(item) if cost else 1:
                waiting.append((price, self.submit(work, item).result))
                busy += price
            elif waiting:
                waiting.append((0, partial(work, item)))
            else:
                yield work(item)
            while waiting and (
                not busy or busy >= allowed or len(waiting) > max(window, _MOST_FREE_ITEMS)
            ):
                price = waiting[0][0]
                busy, allowed = busy - price, min(allowed + price, window)
                yield waiting.popleft()[1]()  # A name for it would keep the result alive.
        while waiting:
            yield waiting.popleft()[1]()

    def close(self) -> None:
        """End the threads. It takes no lock, so the garbage collector may call it anywhere."""
        self._closed = True
        self._queue.put(None)
        if threading.current_thread().name == _THREAD_NAME:
            return  # The threads to wait for may be waiting for this one.
        deadline = time.monotonic() + self._grace
        for thread in self._threads:
            thread.join(None if deadline == math.inf else max(deadline - time.monotonic(), 0))

    def _serve(self) -> None:
        while task := self._queue.get():
            _settle(task[0], _refuse if self._closed else task[1])
            del task  # Or the result would outlive its last user.
        self._queue.put(None)  # For the next thread.


def run_detached(work: Callable[[], Result]) -> Future[Result]:
    """Start a call that may stall for ever, on a thread that nothing will wait for."""
    future = _ProcessFuture[Result]()
    name = f"{_THREAD_NAME}-request"
    threading.Thread(target=_settle, args=(future, work), name=name, daemon=True).start()
    return future


def map_requests(
    folder: Folder, request: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Work as `map` does, with many requests in flight if the folder is remote."""
    with ThreadPool(REQUESTS) as pool:
        yield from pool.map(request, items, 8 * REQUESTS, cost=lambda _: folder.remote)


def in_order(
    work: Callable[[Item], Result], items: Iterable[Item], requests: Callable[[Item], int]
) -> Iterator[Result]:
    """Work as `map` does, but begin the items that need requests early, on threads.

    It starts with few requests, so that a scan that stops early has not asked for much more, and
    it does not wait for those that such a scan leaves behind.
    """
    with ThreadPool(REQUESTS, grace=0) as pool:
        yield from pool.map(work, items, REQUESTS, cost=requests, first_window=_FIRST_REQUESTS)


_pools: weakref.WeakSet[ThreadPool] = weakref.WeakSet()


@atexit.register
def close_all_pools() -> None:
    """Close every pool. A daemon thread that the exit cuts off inside torch aborts the process."""
    for pool in list(_pools):
        pool.close()


class _ProcessFuture(Future[Result]):
    """A future that raises in a forked child, where its thread does not exist."""

    def __init__(self) -> None:
        super().__init__()
        self._process = os.getpid()
        self.set_running_or_notify_cancel()

    def result(self, timeout: float | None = None) -> Result:
        if os.getpid() != self._process:
            raise OptionError("this loop began before a fork.\nStart a new one in this process.")
        try:
            return super().result(timeout)
        finally:
            del self  # An error's traceback would hold the future that holds the error.


def _settle(future: Future[Result], work: Callable[[], Result]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)


def _refuse() -> Any:
    raise OptionError("this loop was closed.")
