"""`shardprep.open` and `shardprep.loader`."""

import inspect
from typing import Any

from shardprep.api.recipes import recipe_of
from shardprep.errors import OptionError
from shardprep.interface.options import whole_number
from shardprep.read.catalog import Catalog
from shardprep.read.dataset import Dataset
from shardprep.read.loader import Loader
from shardprep.storage import Location, open_folder

__all__ = ["Dataset", "Loader", "loader", "open"]


def open(path: Location, *, max_open_files: int | None = None, **options: Any) -> Dataset:
    """The finished dataset at a path or an fsspec URL.

    `options` shape its samples and batches, and depend on the recipe: `normalize=False` is one.
    `max_open_files` is by default 512, or a quarter of what the process may have if that is less.
    """
    if max_open_files is not None:
        max_open_files = whole_number("max_open_files", max_open_files, 1)
    folder = open_folder(path)
    catalog = Catalog(folder)
    recipe = recipe_of(catalog.manifest, folder.label())
    collator = recipe.collator()
    parameters = inspect.signature(collator).parameters.values()
    known = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    if unknown := [name for name in options if name not in known]:
        raise OptionError(
            f"a {recipe.name} dataset has no option {unknown[0]!r}; it has: {', '.join(known)}."
        )
    return Dataset(
        catalog, recipe, collator(recipe, catalog.manifest.facts, **options), max_open_files
    )


def loader(
    path: Location | Dataset,
    batch_size: int | None = None,
    shuffle: bool = False,
    seed: int = 0,
    drop_last: bool = False,
    rank: int | None = None,
    world_size: int | None = None,
    num_workers: int = 0,
    with_ids: bool = False,
    *,
    max_batch_length: int | None = None,
    samples_per_epoch: int | None = None,
    **options: Any,
) -> Loader:
    """Batches of a dataset for one rank.

    Args:
        path: A path, an fsspec URL, or a dataset that is already open.
        batch_size: Samples per rank and step, by default 64. An epoch's last may be smaller.
        shuffle: Give each epoch its own order, which follows from `seed` and the epoch.
        seed: Must be the same on every rank.
        drop_last: Give full batches only.
        rank: By default from torch.distributed, and then from RANK.
        world_size: By default from torch.distributed, and then from WORLD_SIZE.
        num_workers: Threads that assemble batches ahead; there is always at least one.
        with_ids: Yield `(ids, batch)`.
        max_batch_length: Form batches of similar length that hold at most this many padded
            frames, patches or tokens. `batch_size` then limits their count only if it is given.
        samples_per_epoch: End each epoch after this many samples, counted over all ranks.
        options: As for `open`.
    """
    if isinstance(path, Dataset) and options:
        raise OptionError(f"this dataset is open already; pass {min(options)} to shardprep.open.")
    return Loader(
        path if isinstance(path, Dataset) else open(path, **options),
        batch_size=batch_size,
        shuffle=shuffle,
        seed=seed,
        drop_last=drop_last,
        rank=rank,
        world_size=world_size,
        num_workers=num_workers,
        with_ids=with_ids,
        max_batch_length=max_batch_length,
        samples_per_epoch=samples_per_epoch,
    )
