"""`shardprep.prepare`, `shardprep.merge` and `shardprep.estimate`."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from shardprep.api.recipes import make_recipe, recipe_of, refuse_ambiguous
from shardprep.api.sources import Source, located
from shardprep.errors import DatasetError, OptionError
from shardprep.format.compression import Compression
from shardprep.format.manifest import read_manifest
from shardprep.interface import Recipe
from shardprep.storage import WORK, Folder, Location, RemoteOptions, open_folder, use_options
from shardprep.write.estimate import Estimate, estimate_job
from shardprep.write.job import run_job
from shardprep.write.merge import merge_parts
from shardprep.write.progress import Progress, Summary
from shardprep.write.settings import INPUT_TIMEOUT, Engine, OnError, Settings
from shardprep.write.termination import unwind_on_termination

__all__ = ["Estimate", "Progress", "Summary", "estimate", "merge", "prepare"]


def prepare(
    recipe: Recipe | type[Recipe] | str,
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
    input_timeout: float = INPUT_TIMEOUT,
    append: bool = False,
    part: str | tuple[int, int] | None = None,
    engine: Engine = "local",
    ray_address: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Summary:
    """Write the dataset that `recipe` makes of `source`, or resume it.

    `recipe` is a recipe, or its name with its `options`. `source` is a path or a URL, or for a
    recipe that takes manifests, a list of their rows. `storage_options` go to fsspec, and
    `progress` hears how the job is going. The other arguments are the options of `prep`.
    """
    # By identity, as a caller's own 600.0 is given too. No option can have another setting's name.
    refuse_ambiguous(recipe, [] if input_timeout is INPUT_TIMEOUT else ["input_timeout"])
    settings = Settings(
        workers=workers,
        shard_size=shard_size,
        compress=compress,
        on_error=on_error,
        overwrite=overwrite,
        limit=limit,
        max_rejects=max_rejects,
        input_timeout=input_timeout,
        append=append,
        part=part,
        engine=engine,
        ray_address=ray_address,
        storage_options=storage_options,
    )
    remote = settings.remote_options()
    with (
        unwind_on_termination(),
        use_options(remote),
        located(make_recipe(recipe, options), source) as job,
    ):
        return run_job(*job, _output(out, remote), settings, progress or Progress())


def merge(
    out: Location,
    *,
    max_rejects: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Summary:
    """Finish a dataset whose parts have all been prepared, or raise an error that names the rest.

    `max_rejects` is by default what the parts were given.
    """
    folder = _output(out, RemoteOptions(storage_options))
    if all(name.startswith(".") and name != WORK for name in folder.names()):
        read_manifest(folder)  # It raises. Later, the lock's folder would look like a job's.
    with unwind_on_termination():
        manifest = merge_parts(folder, max_rejects)
    warnings, report = [], []
    with suppress(DatasetError):  # A user's own recipe need not be there to merge.
        recipe = recipe_of(manifest, folder.label())
        warnings, report = recipe.remarks(manifest.counts), recipe.report(manifest.counts)
    totals = (manifest.samples, manifest.rejected, manifest.shards, manifest.bytes)
    return Summary(*totals, warnings=tuple(warnings), report=tuple(report))


def estimate(
    recipe: Recipe | type[Recipe] | str,
    source: Source,
    out: Location | None = None,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Estimate:
    """The size and time of what `prepare` would do with these arguments. Nothing is written."""
    shared = {name: options.pop(name) for name in Settings.__annotations__ if name in options}
    refuse_ambiguous(recipe, shared)
    settings = Settings(**shared)
    remote = settings.remote_options()
    with (
        unwind_on_termination(),
        use_options(remote),
        located(make_recipe(recipe, options), source) as job,
    ):
        folder = None if out is None else _output(out, remote)
        return estimate_job(*job, folder, settings, progress or Progress())


def _output(out: Location, remote: RemoteOptions) -> Folder:
    if not os.fspath(out):
        raise OptionError("the output's name is empty.")
    return open_folder(out, remote)
