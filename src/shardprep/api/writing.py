"""`shardprep.prepare` and `shardprep.estimate`."""

import os
from typing import Any

from shardprep.errors import OptionError, SourceError
from shardprep.interface import Recipe
from shardprep.storage import Location, open_folder
from shardprep.write.estimate import Estimate, estimate_job
from shardprep.write.job import run_job
from shardprep.write.progress import Progress, Summary
from shardprep.write.settings import OnError, Settings

__all__ = ["Estimate", "Progress", "Summary", "estimate", "prepare"]


def prepare(
    recipe: Recipe,
    source: Location | None,
    out: Location,
    *,
    workers: int | None = None,
    shard_size: int | str | None = None,
    on_error: OnError = "skip",
    overwrite: bool = False,
    limit: int | None = None,
    max_rejects: int | str | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Write the dataset that `recipe` makes of `source`, or resume it.

    The arguments are the options of `prep`. `progress` hears how the job is going.
    """
    settings = Settings(
        workers=workers,
        shard_size=shard_size,
        on_error=on_error,
        overwrite=overwrite,
        limit=limit,
        max_rejects=max_rejects,
    )
    if not os.fspath(out):
        raise OptionError("the output's name is empty.")
    source = _checked(recipe, source)
    return run_job(recipe, source, open_folder(out), settings, progress or Progress())


def estimate(
    recipe: Recipe,
    source: Location | None,
    out: Location | None = None,
    *,
    progress: Progress | None = None,
    **settings: Any,
) -> Estimate:
    """The size and time of what `prepare` would do with these arguments. Nothing is written."""
    source = _checked(recipe, source)
    output = None if out is None else os.fspath(out)
    return estimate_job(recipe, source, output, Settings(**settings), progress or Progress())


def _checked(recipe: Recipe, source: Location | None) -> str:
    if not isinstance(recipe, Recipe):
        raise OptionError(f"give a recipe such as shardprep.Naflex(), not {recipe!r}.")
    if source is None:
        if recipe.needs_source:
            raise OptionError(f"prep {recipe.name} needs a source.")
        return ""
    path = os.path.expanduser(source)
    if not os.path.exists(path):
        cure = "Sources must lie on a mounted disk." if "://" in path else "Check the path."
        raise SourceError(f"{path} does not exist.\n{cure}")
    return path
