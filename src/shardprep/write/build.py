"""Getting a plan's unfinished shards built, and deciding when to give up."""

import itertools
from contextlib import closing

from shardprep.errors import JobError, ShardprepError, StorageError
from shardprep.format.layout import MANIFEST, index_name, shard_name
from shardprep.interface import Recipe
from shardprep.write.finish import quote_rejections, write_rejections
from shardprep.write.ledger import Ledger
from shardprep.write.plan import Plan
from shardprep.write.pool import run_tasks
from shardprep.write.progress import Progress
from shardprep.write.settings import Settings
from shardprep.write.shard import Assignment, RejectedInputError
from shardprep.write.worker import Advanced, Built, Task


def build_unfinished(
    assignment: Assignment,
    plan: Plan,
    ledger: Ledger,
    settings: Settings,
    progress: Progress,
    lock: int,
) -> None:
    """Of several failures the earliest in input order is raised, whatever the workers' timing."""
    failures: dict[int, ShardprepError] = {}
    if assignment.stop_at_rejection and ledger.rejected:
        first = ledger.with_rejections()[0]
        failures[first] = RejectedInputError(ledger.rejections_in(first)[0])
    running: dict[int, Advanced] = {}
    repairing = assignment.folder.has(MANIFEST)

    def matters(number: int) -> bool:
        return not failures or number < min(failures)

    def start(number: int) -> Task:
        if not repairing:  # This try may end otherwise than the last, and the two must not mix.
            assignment.folder.remove(index_name(number))
            assignment.folder.remove(shard_name(number))
        running[number] = Advanced(number, 0, 0)
        return Task(number, plan.shard_inputs(number))

    _check_rejections(assignment, plan, ledger, settings)
    tasks = map(start, itertools.takewhile(matters, ledger.unfinished()))
    with closing(run_tasks(assignment, tasks, settings.worker_count(), lock)) as reports:
        for report in reports:
            if isinstance(report, Advanced):
                running[report.shard] = report
            else:
                del running[report.shard]
                if not isinstance(report, Built):
                    failures[report.shard] = report.error
                elif not ledger.enter(report.shard):
                    failures[report.shard] = _vanished(assignment, report.shard)
            if failures and not any(map(matters, ledger.unfinished())):
                break
            _check_rejections(assignment, plan, ledger, settings)
            progress.advanced(
                ledger.inputs + sum(shard.inputs for shard in running.values()),
                ledger.rejected + sum(shard.rejected for shard in running.values()),
            )
    if failures:
        error = failures[min(failures)]
        if isinstance(error, RejectedInputError):
            lines = sum(entry.lines for entry in ledger.leading()[: min(failures)])
            raise RejectedInputError(error.rejection.after(lines))
        raise error


def allowed_rejections(recipe: Recipe, plan: Plan, ledger: Ledger, settings: Settings) -> int:
    if not recipe.numbered:
        return settings.allowed_rejections(plan.input_count)
    # A share of the rows can be judged only once they are all counted.
    counted = len(ledger.shards) == plan.shard_count
    return settings.allowed_rejections(ledger.samples() + ledger.rejected if counted else 10**18)


def _check_rejections(
    assignment: Assignment, plan: Plan, ledger: Ledger, settings: Settings
) -> None:
    allowed = allowed_rejections(assignment.recipe, plan, ledger, settings)
    if ledger.rejected <= allowed or assignment.stop_at_rejection:
        return
    leading = [entry.totals for entry in ledger.leading()]
    rejected = sum(totals.rejected for totals in leading)
    if rejected > allowed:
        write_rejections(assignment.folder, ledger)
        raise JobError(
            f"{rejected:,} inputs were rejected so far, beside "
            f"{sum(totals.samples for totals in leading):,} samples, and "
            f"--max-rejects allows {allowed:,}.\n{quote_rejections(assignment.folder, ledger)}\n"
            "Mend the cause (and add --overwrite if that changes the source), or pass "
            "--max-rejects 100% to go on from here."
        )


def _vanished(assignment: Assignment, number: int) -> StorageError:
    return StorageError(
        f"{assignment.folder.label(shard_name(number))} was written, but cannot be read back.\n"
        "Check the disk, then run the same command again."
    )
