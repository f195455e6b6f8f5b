"""A job's scan: the driver lists the inputs, or has the engine plan a large source's partitions.

Both ways give the same inputs and the same survey. The driver takes the partitions in order, and
plans any again that a worker could not, so an error is raised where a lone scan would raise it.
"""

import functools
import itertools
import pickle
import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any

from shardprep.errors import ShardprepError
from shardprep.interface import Input, InputRun, Survey
from shardprep.interface.partitions import Partition, PartitionedScan, Planner
from shardprep.write.pages import PackedInputs, Page, Scanned, pages_of
from shardprep.write.partition import Findings, PartitionTask, Planned, copy_survey, unpack_block
from shardprep.write.settings import Settings
from shardprep.write.shard import Report
from shardprep.write.spill import Spill

RunTasks = Callable[[Planner, Iterator[PartitionTask]], Generator[Report, None, None]]

SECONDS_ALONE = {"local": 0.5, "ray": 5.0}
"""The driver plans alone for about as long as an engine takes to start."""
_SPILL_BYTES = 64 << 20


def scan_inputs(
    scan: Iterator[Input | InputRun],
    settings: Settings,
    survey: Survey,
    run_tasks: RunTasks,
    on_count: Callable[[int], None],
) -> Generator[Scanned, None, int]:
    """Yield a scan's inputs up to `--limit`, call `on_count` as their number grows, and return it.

    With a limit the driver scans alone, as workers would look at files beyond it.
    """
    most, count = min(settings.limit or sys.maxsize, sys.maxsize), 0
    on_a_cluster = settings.engine == "ray" and settings.workers is None
    has_workers = on_a_cluster or settings.worker_count() > 1
    pages: Generator[Page, None, None]
    if isinstance(scan, PartitionedScan) and has_workers and not settings.limit:
        pages = _ParallelScan(scan, survey, run_tasks).pages(SECONDS_ALONE[settings.engine])
    else:
        pages = pages_of(itertools.islice(scan, most))
    with closing(pages):
        for page in pages:
            taken: list[Any]
            if isinstance(page, PackedInputs):
                taken, size = [page], len(page.ids)
            elif isinstance(page, InputRun):
                size = min(page.rows, most - count)
                taken = [page.part(0, size)]
            else:
                taken = page[: most - count]
                size = len(taken)
            on_count(count := count + size)
            yield from taken
            if count == most:
                break
    return count


class _ParallelScan:
    """Joins the partitions of a scan in their order, whoever plans them."""

    def __init__(self, scan: PartitionedScan, survey: Survey, run_tasks: RunTasks) -> None:
        self._scan, self._survey, self._run_tasks = scan, survey, run_tasks
        self._next_row = 0
        self._listing_error: ShardprepError | None = None
        self._spill = Spill()

    def pages(self, seconds_alone: float) -> Generator[Page, None, None]:
        due, partitions = time.monotonic() + seconds_alone, self._partitions()
        # The first fills in the survey, of which every later one gets a copy.
        for first in itertools.islice(partitions, 1):
            first.first_row = 0
            yield from pages_of(self._scan.planner.plan(first, self._survey))
            self._next_row = first.row_count
            self._scan.partitions.on_unused(first.unused)
        for partition in partitions:
            if time.monotonic() >= due and (following := next(partitions, None)):
                yield from self._in_workers(itertools.chain([partition, following], partitions))
            else:
                yield from self._in_driver(partition)
        if self._listing_error:
            raise self._listing_error

    def _partitions(self) -> Iterator[Partition]:
        """The listing runs ahead, so its error waits until all that it has listed is planned."""
        try:
            yield from self._scan.partitions.each
        except ShardprepError as error:
            self._listing_error = error

    def _in_driver(self, partition: Partition) -> Iterator[Page]:
        planner, own = self._scan.planner, copy_survey(self._survey)
        partition.first_row = self._next_row
        yield from pages_of(planner.plan(partition, own))
        self._note(Findings.of(partition, planner, own))

    def _in_workers(self, partitions: Iterator[Partition]) -> Iterator[Page]:
        sent: dict[int, Callable[[], Any]] = {}
        ended: dict[int, Callable[[], Any]] = {}

        def tasks() -> Iterator[PartitionTask]:
            for number, partition in enumerate(partitions):
                task = PartitionTask(number, pickle.dumps(partition))
                sent[number] = self._put_aside(task)
                yield task

        turn = 0
        with closing(self._run_tasks(self._scan.planner, tasks())) as reports:
            for report in reports:
                ended[report.shard] = self._put_aside(report)
                while turn in ended:
                    yield from self._take(sent.pop(turn)(), ended.pop(turn)())
                    turn += 1

    def _take(self, task: PartitionTask, report: Report) -> Iterator[Page]:
        if isinstance(report, Planned) and report.findings:
            for block in report.blocks:
                yield unpack_block(block).renumbered(self._next_row)
            self._note(report.findings)
        else:
            yield from self._in_driver(pickle.loads(task.partition))

    def _note(self, findings: Findings) -> None:
        findings.add_to(self._survey, self._scan.planner)
        self._scan.partitions.on_unused(findings.unused)
        self._next_row += findings.row_count

    def _put_aside(self, value: object) -> Callable[[], Any]:
        """Keep a value on disk, as any number of partitions may wait for a slow one."""
        if self._spill.size > _SPILL_BYTES:
            self._spill = Spill()  # The old one goes with the last value in it.
        spill, start, data = self._spill, self._spill.size, pickle.dumps(value)
        spill.add(data)
        read = functools.partial(spill.read, start, len(data))
        return lambda: pickle.loads(read())
