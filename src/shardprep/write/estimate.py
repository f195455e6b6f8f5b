"""`--dry-run`: encode a few inputs in memory, and scale up."""

import tempfile
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from shardprep.format.layout import MANIFEST
from shardprep.interface import Encoder, Recipe, Survey
from shardprep.storage import Folder, LocalFolder
from shardprep.write.append import plan_append
from shardprep.write.edition import Edition
from shardprep.write.engines.tasks import pack_assignment
from shardprep.write.guard import isolated_encoder
from shardprep.write.output import refuse_foreign_folder
from shardprep.write.plan import Plan
from shardprep.write.planning import make_plan
from shardprep.write.progress import Progress
from shardprep.write.run import Run
from shardprep.write.sampling import Pick, pick_inputs
from shardprep.write.settings import Settings
from shardprep.write.shard import Assignment
from shardprep.write.site import Site
from shardprep.write.trial import Trial

_MOST_DRAWS = 4096
_DRAWS_IN_ONE_PASS = 96
_TIMED_IN_A_ROW = 8
_DOUBTFUL_ERROR = 0.075  # A standard error, so that twice it is 15%.
_END_OF_A_TAR = 1024


@dataclass(frozen=True)
class Estimate:
    inputs: int
    shards: int
    bytes: int
    seconds: float
    workers: int
    tried: int
    """The inputs that were encoded to get these figures."""
    rejected: int
    """Of those that were tried."""


def estimate_job(
    recipe: Recipe, source: str, out: Folder | None, settings: Settings, progress: Progress
) -> Estimate:
    with tempfile.TemporaryDirectory() as scratch:
        survey = Survey(output=out.address("").rstrip("/") if out else None, scratch=scratch)
        site = Site(out or LocalFolder(scratch), scratch)
        run = Run(recipe, source, settings, progress, site, survey)
        refuse_foreign_folder(site.out)
        if settings.append and site.out.has(MANIFEST):
            plan, _ = plan_append(run, Edition(site.out))
        else:
            plan = make_plan(recipe, run.scan(), settings, survey)
        run.tell_warnings()
        return _estimate(run, plan)


def _estimate(run: Run, plan: Plan) -> Estimate:
    recipe, survey, settings = run.recipe, run.survey, run.settings
    part = settings.own_part()
    shards = part.of(plan.shards) if part else plan.shards
    if not shards:
        return Estimate(0, 0, 0, 0.0, 0, 0, 0)
    positions = plan.inputs_in(shards)
    picks, weight = pick_inputs(
        plan, positions, _DRAWS_IN_ONE_PASS if survey.sequential else _MOST_DRAWS
    )
    with _encoder(recipe, run.source, survey, settings) as encoder:
        trial = timed = Trial(recipe, settings, encoder, weight)
        if survey.sequential:
            # The time to reach an input is no part of its own, so only the first are timed.
            timed = Trial(recipe, settings, encoder, weight)
            for item in map(plan.paged.__getitem__, positions[:_TIMED_IN_A_ROW]):
                timed.add(Pick(0, item, max(item.weight, 1), weight))
            for pick in sorted(picks):
                trial.add(pick)
        else:
            trial.run(picks)
    size, error = trial.scaled(trial.bytes)
    if size and error > _DOUBTFUL_ERROR:
        run.tell_warnings(f"the inputs differ so much that the size may be off by {2 * error:.0%}.")
    workers = min(settings.worker_count(), len(shards))
    return Estimate(
        inputs=round(trial.scaled(trial.rows)[0]) if recipe.numbered else len(positions),
        shards=len(shards),
        bytes=round(size and size + _END_OF_A_TAR * len(shards)),
        seconds=timed.scaled(timed.seconds)[0] / workers,
        workers=workers,
        tried=sum(trial.rows) if recipe.numbered else len(trial.tried),
        rejected=len(trial.writer.rejections),
    )


def _encoder(
    recipe: Recipe, source: str, survey: Survey, settings: Settings
) -> AbstractContextManager[Encoder]:
    """Apart from the caller's process, which a crashing decoder would end."""
    if (seconds := settings.seconds_per_input(recipe)) is None:
        return nullcontext(recipe.encoder(source, survey))
    nowhere, remote = LocalFolder(survey.scratch), settings.remote_options()
    job = Assignment(recipe, source, survey, "", nowhere, False, settings.compress, remote, seconds)
    return isolated_encoder(pack_assignment(job), seconds)
