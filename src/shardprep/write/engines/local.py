"""The local engine: worker processes on this machine."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from multiprocessing.connection import wait

from shardprep.errors import JobError
from shardprep.isolation import Child, describe_exit
from shardprep.write.engines.tasks import Advanced, Failed, Report, Task, pack_assignment
from shardprep.write.shard import Assignment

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


class _Worker(Child):
    task: Task

    def __init__(self, locks: tuple[int, ...]) -> None:
        super().__init__("shardprep.write.engines.worker", locks, WORKER_ENVIRONMENT)
        self._briefed = False

    def give(self, packed_assignment: bytes, task: Task) -> None:
        self.task = task
        with suppress(ConnectionError):  # Its death shows when its report is awaited.
            if not self._briefed:
                self._briefed = True
                self.connection.send_bytes(packed_assignment)
            self.connection.send(task)


def run_tasks(
    assignment: Assignment, tasks: Iterator[Task], workers: int, locks: tuple[int, ...]
) -> Generator[Report, None, None]:
    """Build shards, taking each task only when a worker is free. Closing this ends the workers."""
    busy: dict[object, _Worker] = {}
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


def _explain_death(task: Task, status: int) -> JobError:
    how = describe_exit(status)
    return JobError(
        f"two workers died ({how}) on the inputs from {task.inputs[0].source} to "
        f"{task.inputs[-1].source}.\n"
        "If memory ran out, run the command again with fewer --workers; finished shards are kept."
    )
