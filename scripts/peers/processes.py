"""Long-lived processes that run what they are sent, and what a process tree costs."""

import multiprocessing
import os
import re
import resource
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

import psutil

_CORES = sorted(os.sched_getaffinity(0))
CORE_COUNTS = (1, 2)[: len(_CORES)]
_POLL_SECONDS = 0.01
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["scripts.peers.preloaded"])


class Host:
    """A process that starts with every library imported, and keeps one object for `call`."""

    def __init__(self, make: Callable[..., object], *arguments: object) -> None:
        self._connection, theirs = _CONTEXT.Pipe()
        self._process = _CONTEXT.Process(target=_serve, args=(theirs, make, arguments))
        self._process.start()
        theirs.close()
        self._answer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        self._process.join()

    def call(self, method: str, *arguments: object) -> Any:
        self._connection.send((method, arguments))
        return self._answer()

    def peak_memory(self, method: str) -> int:
        """The most bytes that a call adds, with its workers. The page cache does not count."""
        root = psutil.Process(self._process.pid)
        before = peak = _memory(root)
        self._connection.send((method, ()))
        while not self._connection.poll(_POLL_SECONDS):
            peak = max(peak, _memory(root))
        self._answer()
        return max(peak, _memory(root)) - before

    def _answer(self) -> Any:
        result, failure = self._connection.recv()
        if failure:
            raise SystemExit(f"error: a contestant failed:\n{failure}")
        return result


def pin(cores: int) -> None:
    """Confine this process and its workers, with every thread that they have or will start."""
    for process in _family():
        for thread in process.threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, _CORES[-cores:])


def cpu_seconds() -> float:
    """User and system time of this process and its descendants, living or waited for."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    # The clock that clock_getcpuclockid gives. /proc counts only whole ticks of 10 ms.
    living = sum(time.clock_gettime(~process.pid << 3 | 2) for process in _family())
    return living + ended.ru_utime + ended.ru_stime


def stopwatch(work: Callable[[], int]) -> dict[str, float]:
    """Wall and CPU seconds for each of the items that `work` says it handled."""
    cpu, start = cpu_seconds(), time.perf_counter()
    items = work()
    wall = time.perf_counter() - start
    return {"wall": wall / items, "cpu": (cpu_seconds() - cpu) / items}


def _family(pid: int | None = None) -> list[psutil.Process]:
    # psutil's own search reads all of /proc, which takes milliseconds.
    family = [psutil.Process(pid)]
    for listing in Path(f"/proc/{family[0].pid}/task").glob("*/children"):
        with suppress(OSError, psutil.NoSuchProcess):
            for child in listing.read_text().split():
                family += _family(int(child))
    return family


def _memory(root: psutil.Process) -> int:
    total = _bytes_in(f"/proc/{root.pid}/status", "RssAnon|RssShmem")
    for worker in _family(root.pid)[1:]:
        # What a worker shares with its parent is counted there.
        with suppress(OSError):
            total += _bytes_in(f"/proc/{worker.pid}/smaps_rollup", "Private_Dirty")
    return total


def _bytes_in(path: str, fields: str) -> int:
    sizes = re.findall(rf"^(?:{fields}):\s+(\d+) kB", Path(path).read_text(), re.MULTILINE)
    return 1024 * sum(map(int, sizes))


def _serve(connection: Connection, make: Callable[..., object], arguments: tuple) -> None:
    try:
        hosted, result = make(*arguments), None
        while True:
            connection.send((result, None))
            try:
                method, arguments = connection.recv()
            except EOFError:
                return
            result = getattr(hosted, method)(*arguments)
    except (BrokenPipeError, KeyboardInterrupt):
        return
    except Exception:
        connection.send((None, traceback.format_exc()))
