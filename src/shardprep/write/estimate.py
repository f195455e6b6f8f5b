"""`--dry-run`: encode a few inputs in memory, and scale up."""

import os
import tempfile
import time
from dataclasses import dataclass

from shardprep.format.shard_writer import ShardWriter
from shardprep.interface import Recipe, Survey
from shardprep.write.plan import make_plan
from shardprep.write.progress import Progress
from shardprep.write.settings import Settings
from shardprep.write.shard import write_inputs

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
    recipe: Recipe, source: str, out: str | None, settings: Settings, progress: Progress
) -> Estimate:
    with tempfile.TemporaryDirectory() as scratch:
        survey = Survey(output=out and os.path.realpath(os.path.expanduser(out)), scratch=scratch)
        return _estimate(recipe, source, survey, settings, progress)


def _estimate(
    recipe: Recipe, source: str, survey: Survey, settings: Settings, progress: Progress
) -> Estimate:
    plan = make_plan(recipe, source, settings, survey, progress.scanned)
    for warning in survey.warnings:
        progress.warned(warning)
    positions = _spread(plan.input_count)
    inputs = [plan.paged[at] for at in (range(len(positions)) if survey.sequential else positions)]
    encoder = recipe.encoder(source, survey)
    writer = ShardWriter(
        _Nowhere(), 0, blocks=recipe.blocks, numbered=recipe.numbered, compress=settings.compress
    )
    start = time.monotonic()
    tried = 0
    # One at a time, so that no input is encoded that the trial then leaves out.
    while tried < len(inputs) and (not tried or time.monotonic() - start < _SECONDS_TO_TRY):
        tried += sum(write_inputs(writer, encoder, inputs[tried : tried + 1]))
    seconds = time.monotonic() - start
    tried_weight = sum(item.weight for item in inputs[:tried] if item.problem is None)
    scale = plan.weight / tried_weight if tried_weight else plan.input_count / tried
    workers = min(settings.worker_count(), plan.shard_count)
    return Estimate(
        inputs=survey.rows or plan.input_count,
        shards=plan.shard_count,
        bytes=round(writer.totals.bytes * scale),
        seconds=seconds * scale / workers,
        workers=workers,
        tried=writer.rows if recipe.numbered else tried,
        rejected=len(writer.rejections),
    )


def _spread(count: int) -> list[int]:
    """Positions of which any first few are spread evenly, so that the trial can stop early."""
    steps = range(4 * _MOST_TRIED)
    positions = dict.fromkeys(int(step * _GOLDEN_RATIO % 1 * count) for step in steps)
    return list(positions)[:_MOST_TRIED]
