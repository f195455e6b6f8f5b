"""`shardprep.prepare` and `shardprep.estimate`."""

import os
from typing import Any

from shardprep.api.sources import Source, located
from shardprep.errors import OptionError
from shardprep.format.compression import Compression
from shardprep.interface import Recipe
from shardprep.storage import Location, open_folder
from shardprep.write.estimate import Estimate, estimate_job
from shardprep.write.job import run_job
from shardprep.write.progress import Progress, Summary
from shardprep.write.settings import OnError, Settings

__all__ = ["Estimate", "Progress", "Summary", "estimate", "prepare"]


def prepare(
    recipe: Recipe,
    source: Source,
    out: Location,
    *,
    workers: int | None = None,
    shard_size: int | str | None = None,
    compress: Compression = "none",
    on_error: OnError = "skip",
    overwrite: bool = False,
    limit: int | None = None,
    max_rejects: int | str | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Write the dataset that `recipe` makes of `source`, or resume it.

    `source` is a path, or for a recipe that takes manifests, a list of their rows. The other
    arguments are the options of `prep`. `progress` hears how the job is going.
    """
    settings = Settings(
        workers=workers,
        shard_size=shard_size,
        compress=compress,
        on_error=on_error,
        overwrite=overwrite,
        limit=limit,
        max_rejects=max_rejects,
    )
    if not os.fspath(out):
        raise OptionError("the output's name is empty.")
    with located(recipe, source) as job:
        return run_job(*job, open_folder(out), settings, progress or Progress())


def estimate(
    recipe: Recipe,
    source: Source,
    out: Location | None = None,
    *,
    progress: Progress | None = None,
    **settings: Any,
) -> Estimate:
    """The size and time of what `prepare` would do with these arguments. Nothing is written."""
    output = None if out is None else os.fspath(out)
    with located(recipe, source) as job:
        return estimate_job(*job, output, Settings(**settings), progress or Progress())
