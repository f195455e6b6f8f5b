"""The local engine: worker processes on this machine.

`multiprocessing` would import the user's main script, and torch with it, in every worker.
"""

import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Generator, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait

from shardprep.errors import JobError
from shardprep.write.engines.tasks import Advanced, Failed, Report, Task, pack_assignment
from shardprep.write.shard import Assignment

_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[2]); "
    "from shardprep.write.engines.worker import serve; serve(int(sys.argv[1]))"
)
# Workers are the parallelism. Libraries that start a thread per core would fight over the cores.
_ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "RAYON_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


class _Worker:
    task: Task

    def __init__(self, locks: tuple[int, ...]) -> None:
        ours, theirs = socket.socketpair()
        self.connection = Connection(ours.detach())
        paths = json.dumps(list(map(str, sys.path)))
        # The child inherits the mask, so Ctrl-C reaches the driver alone.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(theirs.fileno()), paths],
                stdin=subprocess.DEVNULL,
                pass_fds=(theirs.fileno(), *locks),
                env={**os.environ, **_ONE_THREAD},
            )
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._briefed = False

    def give(self, packed_assignment: bytes, task: Task) -> None:
        self.task = task
        with suppress(ConnectionError):  # Its death shows when its report is awaited.
            if not self._briefed:
                self._briefed = True
                self.connection.send_bytes(packed_assignment)
            self.connection.send(task)

    def stop(self) -> int:
        self._process.kill()
        self.connection.close()
        return self._process.wait()


def run_tasks(
    assignment: Assignment, tasks: Iterator[Task], workers: int, locks: tuple[int, ...]
) -> Generator[Report, None, None]:
    """Build shards, taking each task only when a worker is free. Closing this ends the workers."""
    busy: dict[object, _Worker] = {}
    retried: set[int] = set()
    packed = pack_assignment(assignment)

    def start(task: Task) -> _Worker:
        try:
            worker = _Worker(locks)
        except OSError as error:
            raise JobError(
                f"worker {len(busy) + 1} cannot start: {error.strerror or error}.\n"
                "Run the command again with fewer --workers; finished shards are kept."
            ) from error
        busy[worker.connection] = worker
        worker.task = task
        return worker

    try:
        # All start before any is sent its task, as sending waits until the worker is up.
        for worker in [start(task) for _, task in zip(range(workers), tasks, strict=False)]:
            worker.give(packed, worker.task)
        while busy:
            for connection in wait([worker.connection for worker in busy.values()]):
                worker = busy[connection]
                try:
                    report: Report = worker.connection.recv()
                except (EOFError, OSError):
                    status = busy.pop(connection).stop()
                    if worker.task.shard in retried:
                        yield Failed(worker.task.shard, _explain_death(worker.task, status))
                    else:
                        retried.add(worker.task.shard)
                        start(worker.task).give(packed, worker.task)
                    continue
                yield report
                if isinstance(report, Advanced):
                    continue
                if task := next(tasks, None):
                    worker.give(packed, task)
                else:
                    busy.pop(connection).stop()
    finally:
        for worker in busy.values():
            worker.stop()


def _explain_death(task: Task, status: int) -> JobError:
    how = f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"status {status}"
    return JobError(
        f"two workers died ({how}) on the inputs from {task.inputs[0].source} to "
        f"{task.inputs[-1].source}.\n"
        "If memory ran out, run the command again with fewer --workers; finished shards are kept."
    )
