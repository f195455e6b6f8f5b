"""From what a caller gives as a source to a path or a URL that a recipe can scan."""

import dataclasses
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from shardprep.errors import OptionError, SourceError
from shardprep.interface import Recipe
from shardprep.media.image_recipe import ImageRecipe
from shardprep.storage import Location, is_url, local_path, redact, stat_source
from shardprep.storage.urls import is_web

Source = Location | Iterable[Mapping[str, Any]] | None


@contextmanager
def located(recipe: Recipe, source: Source) -> Iterator[tuple[Recipe, str]]:
    empty = isinstance(source, str) and not source
    if (source is None or empty) and not recipe.needs_source:
        yield recipe, ""
    elif empty:
        raise SourceError(f"the source's name is empty.\nGive prep {recipe.name} a path.")
    elif isinstance(source, str | os.PathLike):
        yield recipe, _existing(recipe, local_path(os.path.expanduser(source)))
    elif isinstance(source, Iterable) and hasattr(recipe, "data_root"):
        with tempfile.TemporaryDirectory() as folder:
            # Their paths start where the caller is, not where the manifest happens to lie.
            options: dict[str, Any] = {"data_root": recipe.data_root or "."}
            yield dataclasses.replace(recipe, **options), _write_manifest(folder, source)
    else:
        raise OptionError(f"the source of prep {recipe.name} must be a path.")


def _existing(recipe: Recipe, path: str) -> str:
    if isinstance(recipe, ImageRecipe):
        from shardprep.media.patterns import split_pattern

        if split := split_pattern(path):
            if not is_web(path):  # A web server has no folders to ask for.
                _check_exists(split[0])
            return path
    _check_exists(path)
    return path


def _check_exists(path: str) -> None:
    if is_url(path) and not stat_source(path):
        raise SourceError(f"{redact(path)} does not exist.\nCheck the URL.")
    if not is_url(path) and not os.path.exists(path):
        raise SourceError(f"{path} does not exist.\nCheck the path.")


def _write_manifest(folder: str, rows: Iterable[Mapping[str, Any]]) -> str:
    path = os.path.join(folder, "samples")
    with open(path, "w", encoding="ascii") as file:
        for number, row in enumerate(rows):
            try:
                print(json.dumps(dict(row), default=_plain), file=file)
            except (TypeError, ValueError) as error:
                raise SourceError(
                    f"sample {number} of the list cannot be used: {error}.\n"
                    "Give dicts of JSON values, with each image's path as image_path."
                ) from error
    return path


def _plain(value: Any) -> Any:
    """Paths and NumPy's numbers as JSON has them."""
    return value.tolist() if hasattr(value, "tolist") else os.fsdecode(value)
