"""The local engine: worker processes on this machine. `serve` is what each of them runs."""

import functools
import os
import pickle
import queue
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait

from shardprep.errors import JobError
from shardprep.isolation import Child, describe_exit
from shardprep.write.shard import (
    Advanced,
    AnyTask,
    Builder,
    Failed,
    Report,
    WorkerConfig,
    pack_config,
)

WORKER_ENVIRONMENT = {
    # Workers are the parallelism. Libraries that start a thread a core would fight over the cores.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "RAYON_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    # Otherwise glibc gives each input's memory back, and the next faults it in page by page.
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(32 << 20),
}
_SECONDS_BETWEEN_REPORTS = 0.2


def run_tasks(
    config: WorkerConfig, tasks: Iterator[AnyTask], workers: int, locks: tuple[int, ...]
) -> Generator[Report, None, None]:
    """Build shards, taking each task only when a worker is free. Closing this ends the workers.

    A task whose worker dies is tried once more, guarded, on a new worker.
    """
    busy: dict[object, _Worker] = {}
    packed = pack_config(config)

    def start(task: AnyTask) -> _Worker:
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
                    if worker.task.guarded:
                        yield Failed(worker.task.shard, _explain_death(worker.task, status))
                    else:
                        again = worker.task._replace(guarded=True)
                        start(again).give(packed, again)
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


class _Worker(Child):
    """The driver's handle on a worker process, and the task that it is working on."""

    task: AnyTask

    def __init__(self, locks: tuple[int, ...]) -> None:
        super().__init__(__name__, locks, WORKER_ENVIRONMENT)
        self._configured = False

    def give(self, packed_config: bytes, task: AnyTask) -> None:
        self.task = task
        with suppress(ConnectionError):  # Its death shows when its report is awaited.
            if not self._configured:
                self._configured = True
                self.connection.send_bytes(packed_config)
            self.connection.send(task)


def _explain_death(task: AnyTask, status: int) -> JobError:
    how = describe_exit(status)
    return JobError(
        f"two workers died ({how}) on {task.describe()}.\n"
        "If memory ran out, run the command again with fewer --workers; finished shards are kept."
    )


def serve(descriptor: int) -> None:
    """Receive the job's config, then build each task that arrives and report on it."""
    connection = Connection(descriptor)
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, inbox), daemon=True).start()
    builder, next_report = Builder(inbox.get()), 0.0

    def on_progress(shard: int, inputs: int, rejected: int) -> None:
        nonlocal next_report
        if (now := time.monotonic()) >= next_report:
            next_report = now + _SECONDS_BETWEEN_REPORTS
            connection.send(Advanced(shard, inputs, rejected))

    with suppress(ConnectionError):
        while True:
            task = pickle.loads(inbox.get())
            connection.send(builder.build(task, functools.partial(on_progress, task.shard)))


def _listen(connection: Connection, inbox: queue.SimpleQueue[bytes]) -> None:
    try:
        while True:
            inbox.put(connection.recv_bytes())
    finally:
        os._exit(0)  # The driver has gone, so stop at once, even in the middle of a shard.
