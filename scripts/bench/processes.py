"""Running commands and child processes, and reading what they cost from /proc.

Without /proc, memory is NaN, and CPU time leaves out the descendants that are still running. This
module imports only the standard library, so it adds nothing to the memory of what it watches.
"""

import gc
import math
import multiprocessing
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

_PROC = Path("/proc")
_POLL_SECONDS = 0.01

CORES = sorted(os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1))


def run_command(command: Sequence[str], poll: Callable[[int], None] | None = None) -> None:
    """Run a command quietly, and call `poll` with its pid every 10 ms while it runs.

    A failure ends the benchmark with the command's output, as its time would mean nothing.
    """
    with tempfile.TemporaryFile() as log:
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process:
            while poll and process.poll() is None:
                poll(process.pid)
                time.sleep(_POLL_SECONDS)
        if process.returncode:
            log.seek(0)
            output = log.read().decode(errors="replace")
            raise SystemExit(f"error: {' '.join(command)} failed:\n{output}")


def peak_memory(command: Sequence[str]) -> float:
    """Run a command, and return the largest sum of peak RSS among processes alive together.

    `ru_maxrss` will not do: it is that of one process, and a child starts with its parent's figure.
    Watching costs CPU time, so this run is never timed.
    """
    if not any(_PROC.glob("self/task/*/children")):
        return math.nan
    peak, earlier = 0.0, set()

    def poll(pid: int) -> None:
        nonlocal peak, earlier
        family = {pid, *descendants(pid)}
        # A newborn child shows its parent's memory until it execs, so it waits a turn.
        peak = max(peak, sum(memory("VmHWM", each, default=0) for each in family & earlier))
        earlier = family

    run_command(command, poll)
    return peak or math.nan


def peak_memory_of_workers(command: Sequence[str]) -> float:
    """Run a command, and return the largest peak RSS of any one of its descendants."""
    peak, earlier = 0.0, set()

    def poll(pid: int) -> None:
        nonlocal peak, earlier
        workers = set(descendants(pid))  # As above, a newborn waits a turn.
        peak = max([peak, *(memory("VmHWM", each, default=0) for each in workers & earlier)])
        earlier = workers

    run_command(command, poll)
    return peak or math.nan


class ChildProcess:
    """A Python process that runs the functions it is sent, until its `with` block ends.

    It is a new interpreter, which finds shardprep in `site` if that is given, as do the commands
    that it runs. With `preload` it is forked from a server that has imported that module.
    """

    def __init__(self, site: Path | None = None, preload: str | None = None) -> None:
        context = multiprocessing.get_context("forkserver" if preload else "spawn")
        if preload:
            context.set_forkserver_preload([preload])
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, site, bool(preload)))
        self._process.start()
        theirs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        self._process.join()

    def call(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Return what the function returns there. An exception ends the benchmark."""
        self._connection.send(partial(function, *arguments, **options))
        return self._reply()

    def create(self, make: Callable[..., object], /, *arguments: Any) -> Callable[..., Any]:
        """Keep an object there, and return a function that calls its methods by name."""
        return partial(self.call, _call_method, self.call(_keep, make, *arguments))

    def added_memory(self, method: str) -> float:
        """Call a method of the newest object, and return the most bytes that this added.

        Its workers count, and the page cache does not.
        """
        pid = self._process.pid
        before = peak = _private_memory(pid)
        self._connection.send(partial(_call_method, -1, method))
        while not self._connection.poll(_POLL_SECONDS):
            peak = max(peak, _private_memory(pid))
        self._reply()
        return max(peak, _private_memory(pid)) - before

    def _reply(self) -> Any:
        try:
            result, failure = self._connection.recv()
        except EOFError:
            raise SystemExit("error: a benchmark's process died.") from None
        if failure:
            raise SystemExit(failure)
        return result


_KEPT: list[object] = []


def _keep(make: Callable[..., object], *arguments: Any) -> int:
    _KEPT.append(make(*arguments))
    return len(_KEPT) - 1


def _call_method(number: int, method: str, *arguments: Any) -> Any:
    return getattr(_KEPT[number], method)(*arguments)


def _serve(connection: Connection, site: Path | None, preloaded: bool) -> None:
    if site:
        sys.path.insert(0, str(site))
        os.environ["PYTHONPATH"] = str(site)
    if preloaded:
        gc.freeze()  # Or its collections would walk the objects of libraries that it never uses.
    with suppress(BrokenPipeError, KeyboardInterrupt):
        while True:
            try:
                request = connection.recv()
            except EOFError:
                break
            try:
                reply = request(), None
            except SystemExit as error:
                reply = None, str(error)
            except Exception:
                reply = None, f"error: a benchmark's process failed:\n{traceback.format_exc()}"
            connection.send(reply)
    _KEPT.clear()


def pin(cores: int) -> None:
    """Confine this process and its workers, with every thread that they have or will start."""
    for pid in (os.getpid(), *descendants()):
        for thread in _PROC.glob(f"{pid}/task/*"):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), CORES[-cores:])


def cpu_seconds() -> float:
    """Return the user and system time of this process and its descendants, living or waited for."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = ended.ru_utime + ended.ru_stime
    for pid in descendants():
        with suppress(OSError):
            # This is the clock that clock_getcpuclockid gives. /proc counts only ticks of 10 ms.
            seconds += time.clock_gettime(~pid << 3 | 2)
    return seconds + time.process_time()


def descendants(pid: int | str = "self") -> list[int]:
    # psutil's search reads all of /proc, which takes milliseconds.
    found = []
    with suppress(OSError):  # The process may end at any moment.
        for listing in _PROC.glob(f"{pid}/task/*/children"):
            with suppress(OSError):  # So may one of its threads.
                for child in map(int, listing.read_text().split()):
                    found += [child, *descendants(child)]
    return found


def memory(
    fields: str, pid: int | str = "self", file: str = "status", default: float = math.nan
) -> float:
    """Return the bytes in the fields, such as "RssAnon|RssShmem", of a process's file in /proc."""
    with suppress(OSError):
        text = (_PROC / str(pid) / file).read_text()
        if sizes := re.findall(rf"^(?:{fields}):\s+(\d+) kB", text, re.MULTILINE):
            return 1024 * sum(map(int, sizes))
    return default


def reset_peak_memory() -> None:
    """Make this process's VmHWM start again from its present size."""
    with suppress(OSError):
        (_PROC / "self/clear_refs").write_text("5")


def _private_memory(pid: int) -> float:
    # What a worker shares with its parent is counted there.
    workers = (memory("Private_Dirty", each, "smaps_rollup", 0) for each in descendants(pid))
    return memory("RssAnon|RssShmem", pid) + sum(workers)
