"""Getting a plan's unfinished shards built, by whichever engine."""

import itertools
from collections.abc import Generator, Iterator
from contextlib import closing

from shardprep.errors import JobError, ShardprepError, StorageError
from shardprep.format.layout import index_name, shard_name
from shardprep.storage import Folder, LocalFolder
from shardprep.write import max_rejects, repairs
from shardprep.write.changes import describe_library_changes, refusal
from shardprep.write.edition import Edition
from shardprep.write.engines import run_tasks
from shardprep.write.engines.tasks import Advanced, Built, Report, Task
from shardprep.write.ledger import Ledger
from shardprep.write.plan import Plan
from shardprep.write.planning import libraries_like, libraries_of
from shardprep.write.progress import ProgressInRows
from shardprep.write.run import Run
from shardprep.write.shard import Assignment, RejectedInputError


def build(run: Run, folder: Folder, plan: Plan, owner: Edition | None = None) -> Ledger:
    """The plan's shards, or the run's part. If a dataset owns them, they must come out the same."""
    part = run.settings.own_part()
    ledger = Ledger(folder, plan, part.of(plan.shards) if part else plan.shards)
    if not owner and max_rejects.rejections_would_stop(plan, ledger, run.settings):
        # A cure such as chmod changes no file's size or time, so only another try can show it.
        ledger.forget_rejections()
    unfinished = ledger.unfinished()
    if unfinished:
        _check_libraries(run, plan.terms.libraries, rebuilding=owner is not None)
    needed = plan.weight * len(unfinished) // len(plan.shards)
    if isinstance(folder, LocalFolder) and needed and needed > (free := folder.free_bytes()):
        run.survey.warnings.append(
            f"the shards need about {needed / 1e9:,.1f} GB, and the disk of "
            f"{run.site.out.label()} has {free / 1e9:,.1f} GB free."
        )
    run.tell_warnings()
    _Building(run, folder, plan, ledger, owner).go()
    repairs.unmark(folder, ledger.damaged)
    run.shards_built += sum(ledger.shards[number].row.totals.samples > 0 for number in unfinished)
    return ledger


def _check_libraries(run: Run, stored: dict[str, str], *, rebuilding: bool) -> None:
    """A rebuilt shard is held to its checksum, so other libraries may try."""
    own = libraries_like(run.recipe, libraries_of(run.recipe, run.settings), stored)
    if changes := describe_library_changes(stored, own):
        if not rebuilding:
            raise refusal(f"{run.site.out.label()} was begun with other libraries", changes)
        run.survey.warnings.append(f"shards may not come out as they were: {'; '.join(changes)}.")


class _Building:
    """Of several failures the earliest in input order is raised, whatever the workers' timing."""

    def __init__(
        self, run: Run, folder: Folder, plan: Plan, ledger: Ledger, owner: Edition | None
    ) -> None:
        self._run, self._folder, self._plan, self._ledger = run, folder, plan, ledger
        self._owner = owner
        self._strict = run.settings.on_error == "fail"
        self._failures: dict[int, ShardprepError] = {}
        self._running: dict[int, Advanced] = {}

    def go(self) -> None:
        run, ledger = self._run, self._ledger
        progress = run.progress
        if run.survey.rows:
            progress = ProgressInRows(progress, run.survey.rows / self._plan.input_count)
        if self._strict and ledger.rejected:
            first = ledger.with_rejections()[0]
            self._failures[first] = RejectedInputError(ledger.rejections_in(first)[0])
        self._check_rejections()
        if any(map(self._matters, ledger.unfinished())):
            progress.started(len(self._plan.inputs_in(ledger.numbers)), ledger.inputs)
            with closing(self._reports()) as reports:
                for report in reports:
                    self._take(report)
                    if self._failures and not any(map(self._matters, ledger.unfinished())):
                        break
                    self._check_rejections()
                    progress.advanced(
                        ledger.inputs + sum(shard.inputs for shard in self._running.values()),
                        ledger.rejected + sum(shard.rejected for shard in self._running.values()),
                    )
        if self._failures:
            raise self._first_failure()

    def _reports(self) -> Generator[Report, None, None]:
        run, terms = self._run, self._plan.terms
        assignment = Assignment(
            run.recipe,
            run.source,
            run.survey,
            terms.job,
            self._folder,
            self._strict,
            terms.compress,
            run.settings.remote_options(),
            run.settings.seconds_per_input(run.recipe),
        )
        return run_tasks(assignment, self._tasks(), run.settings, run.site.locks)

    def _tasks(self) -> Iterator[Task]:
        for number in itertools.takewhile(self._matters, self._ledger.unfinished()):
            # This try may end otherwise than the last, and the two must not mix.
            if number in self._ledger.begun and not self._owner:
                self._folder.remove(index_name(number))
                self._folder.remove(shard_name(number))
            expected = self._owner.table.row(number).index_checksum if self._owner else None
            yield Task(number, self._plan.shard_inputs(number), expected)

    def _matters(self, number: int) -> bool:
        return not self._failures or number < min(self._failures)

    def _take(self, report: Report) -> None:
        if isinstance(report, Advanced):
            self._running[report.shard] = report
            return
        self._running.pop(report.shard, None)
        if not isinstance(report, Built):
            self._failures[report.shard] = report.error
        elif self._folder.remote or self._is_here(report):
            self._ledger.enter(report.shard, report.entry)
        else:
            self._failures[report.shard] = StorageError(
                f"{self._folder.label(shard_name(report.shard))} was written, but is not there.\n"
                "Check the disk, and on a cluster that every node mounts it. Then run the same "
                "command again."
            )

    def _is_here(self, built: Built) -> bool:
        size = self._folder.size(shard_name(built.shard)) or 0
        return size == built.entry.row.totals.bytes and self._folder.has(index_name(built.shard))

    def _check_rejections(self) -> None:
        max_rejects.check_rejections(self._folder, self._plan, self._ledger, self._run.settings)

    def _first_failure(self) -> ShardprepError:
        number, error = min(self._failures.items(), key=lambda failure: failure[0])
        if not isinstance(error, RejectedInputError):
            return error
        lines = sum(row.lines for shard, row in self._ledger.leading().items() if shard < number)
        rejection = self._ledger.placed(error.rejection.after(lines))
        return JobError(
            f"{rejection.place}: {rejection.reason}\nMend or remove that input"
            f"{max_rejects.overwrite_hint(self._plan)}, or pass --on-error skip to go on."
        )
