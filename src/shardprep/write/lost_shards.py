"""Rebuilding a dataset's lost shards during an append, from the plans of its earlier jobs."""

import json
from collections.abc import Iterator

from shardprep.errors import JobError, StorageError
from shardprep.format.layout import shard_name
from shardprep.interface import Input
from shardprep.write.build import build
from shardprep.write.edition import Edition
from shardprep.write.plan import read_plan
from shardprep.write.run import Run


class LostShards:
    """A stored plan may be someone else's, so only inputs that this run's scan lists are read."""

    def __init__(self, run: Run, edition: Edition) -> None:
        self._run, self._edition = run, edition
        missing = edition.missing()
        found = {job: [n for n in missing if n in edition.shards_of(job)] for job in edition.jobs}
        self._by_job = {job: shards for job, shards in found.items() if shards}
        self._unseen: dict[str, tuple[int, str]] = {}
        # A numbered recipe's inputs are spans of the file that the user names, in any plan.
        for job, shards in () if run.recipe.numbered else self._by_job.items():
            plan = read_plan(edition.folder, job)
            for number in shards:
                usable = (item for item in plan.shard_inputs(number) if item.problem is None)
                self._unseen.update({_described(item): (number, item.source) for item in usable})

    def watching(self, scanned: Iterator[Input]) -> Iterator[Input]:
        for item in scanned:
            if self._unseen:
                self._unseen.pop(_described(item), None)
            yield item

    def rebuild(self) -> None:
        for job, shards in self._by_job.items():
            for number, source in self._unseen.values():
                if number in shards:
                    raise self._refusal(number, f"it does not have {source} as it was.")
            try:
                build(
                    self._run,
                    self._edition.folder,
                    read_plan(self._edition.folder, job),
                    self._edition,
                )
            except (JobError, StorageError) as error:
                raise self._refusal(shards[0], str(error).splitlines()[0]) from error

    def _refusal(self, shard: int, cause: str) -> JobError:
        return JobError(
            f"{_name(self._edition, shard)}, and this source cannot rebuild it: {cause}\n"
            "Copy it again, or first rerun the command that made it, on the source as it was then."
        )


def still_missing(edition: Edition) -> list[str]:
    """A warning, if there is reason for one."""
    lost = edition.missing()
    return [f"{_name(edition, lost[0])}.\nRerun the --append that made it."] if lost else []


def _name(edition: Edition, shard: int) -> str:
    return f"{edition.folder.label(shard_name(shard))} or its index is missing or damaged"


def _described(item: Input) -> str:
    return json.dumps([item.files, item.payload], sort_keys=True)
