"""`--dry-run`: encode a few inputs in memory, and scale up."""

import tempfile
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from shardprep.format.layout import MANIFEST
from shardprep.format.shard_writer import ShardWriter
from shardprep.interface import Encoder, Recipe, Survey
from shardprep.storage import Folder, LocalFolder
from shardprep.write.append import plan_append
from shardprep.write.edition import Edition
from shardprep.write.engines.tasks import pack_assignment
from shardprep.write.guard import isolated_encoder
from shardprep.write.output import refuse_foreign_folder
from shardprep.write.plan import Plan
from shardprep.write.planning import make_plan, scan_inputs
from shardprep.write.progress import Progress
from shardprep.write.run import Run
from shardprep.write.settings import Settings
from shardprep.write.shard import Assignment, write_inputs
from shardprep.write.site import Site

_MOST_TRIED = 64
_SECONDS_TO_TRY = 3.0
_GOLDEN_RATIO = 0.6180339887498949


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


class _Nowhere:
    def write(self, data: bytes | memoryview, /) -> None:
        pass


def estimate_job(
    recipe: Recipe, source: str, out: Folder | None, settings: Settings, progress: Progress
) -> Estimate:
    with tempfile.TemporaryDirectory() as scratch:
        survey = Survey(output=out.address("").rstrip("/") if out else None, scratch=scratch)
        if out:
            refuse_foreign_folder(out)
        if out and settings.append and out.has(MANIFEST):
            run = Run(recipe, source, settings, progress, Site(out, scratch), survey)
            plan, _ = plan_append(run, Edition(out))
        else:
            scanned = scan_inputs(recipe, source, settings, survey, progress.scanned)
            plan = make_plan(recipe, scanned, settings, survey)
        return _estimate(recipe, source, plan, survey, settings, progress)


def _estimate(
    recipe: Recipe, source: str, plan: Plan, survey: Survey, settings: Settings, progress: Progress
) -> Estimate:
    for warning in survey.warnings:
        progress.warned(warning)
    part = settings.own_part()
    shards = part.of(plan.shards) if part else plan.shards
    if not shards:
        return Estimate(0, 0, 0, 0.0, 0, 0, 0)
    share = len(plan.inputs_in(shards)) / plan.input_count
    positions = _spread(plan.input_count)
    inputs = [plan.paged[at] for at in (range(len(positions)) if survey.sequential else positions)]
    writer = ShardWriter(
        _Nowhere(), 0, blocks=recipe.blocks, numbered=recipe.numbered, compress=settings.compress
    )
    with _encoder(recipe, source, survey, settings) as encoder:
        start = time.monotonic()
        tried = 0
        # One at a time, so that no input is encoded that the trial then leaves out.
        while tried < len(inputs) and (not tried or time.monotonic() - start < _SECONDS_TO_TRY):
            tried += sum(write_inputs(writer, encoder, inputs[tried : tried + 1]))
        seconds = time.monotonic() - start
    tried_weight = sum(item.weight for item in inputs[:tried] if item.problem is None)
    scale = share * (plan.weight / tried_weight if tried_weight else plan.input_count / tried)
    workers = min(settings.worker_count(), len(shards))
    return Estimate(
        inputs=round(share * (survey.rows or plan.input_count)),
        shards=len(shards),
        bytes=round(writer.totals.bytes * scale),
        seconds=seconds * scale / workers,
        workers=workers,
        tried=writer.rows if recipe.numbered else tried,
        rejected=len(writer.rejections),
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


def _spread(count: int) -> list[int]:
    """Positions of which any first few are spread evenly, so that the trial can stop early."""
    steps = range(4 * _MOST_TRIED)
    positions = dict.fromkeys(int(step * _GOLDEN_RATIO % 1 * count) for step in steps)
    return list(positions)[:_MOST_TRIED]
