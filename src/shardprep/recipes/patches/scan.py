"""Matching each frame with its partners in the other folders."""

import functools
import os
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from shardprep.errors import BadInputError, SourceError
from shardprep.interface import Input, Survey
from shardprep.media.guarded import Guarded
from shardprep.media.image_sources import image_source
from shardprep.media.images.sizes import size_by_decoder, size_in_header
from shardprep.media.remote.prefetcher import in_order
from shardprep.media.search import PLACE, Read, Search
from shardprep.media.trees import File
from shardprep.recipes.patches.grid import cell_starts
from shardprep.recipes.patches.holders import Frame, Holder
from shardprep.recipes.patches.layout import find_folders, find_holders
from shardprep.recipes.patches.recipe import Patches
from shardprep.storage import redact


def scan(recipe: Patches, source: str, survey: Survey) -> Iterator[Input]:
    """An input for each frame. Its files are in the order of the fields."""
    with Guarded(size_by_decoder, survey) as decoder:

        def size(read: Read) -> tuple[int, int]:
            image = read(None), recipe.max_pixels
            return size_in_header(*image) or decoder(f"a frame of {redact(source)}", *image)

        yield from _scan(recipe, source, Search(int(recipe.max_member_size), measure=size), survey)


def _scan(recipe: Patches, source: str, search: Search, survey: Survey) -> Iterator[Input]:
    for holder in find_holders(recipe, image_source(source), search, survey):
        try:
            folders = _folders(recipe, holder, survey)
        except SourceError as error:
            if not holder.damage:
                raise
            if not holder.prefix:
                raise SourceError(f"{holder.label}: {holder.damage[1]}") from error
        else:
            yield from _frames(recipe, holder, folders, survey)
        if holder.damage:
            name, reason = holder.damage
            yield Input(name, name, problem=reason)
    survey.facts.setdefault("fields", [])


def _folders(recipe: Patches, holder: Holder, survey: Survey) -> dict[str, str]:
    folders = find_folders(recipe, holder)
    unused = [name for name in holder.subfolders() if name not in folders.values()]
    if unused and folders["input"] and "fields" not in survey.facts:
        survey.warnings.append(
            f"{', '.join(unused[:10])} in {holder.label} will not be read.\n"
            "To use such a folder, name it with --target-folder, --mask-folder or --extra."
        )
    if (fields := survey.facts.setdefault("fields", list(folders))) != list(folders):
        raise SourceError(
            f"{holder.label} gives {', '.join(folders)}, and the archives before it "
            f"{', '.join(fields)}.\nPrepare them apart."
        )
    return folders


def _frames(
    recipe: Patches, holder: Holder, folders: dict[str, str], survey: Survey
) -> Iterator[Input]:
    leader = folders.get("target", folders["input"])
    partners = [_Partners(holder, folder) for folder in folders.values()]

    def matched(frame: Frame) -> Input:
        name, problem = frame
        input_id, source = (os.path.join(holder.prefix, each, name) for each in ("", leader))
        try:
            if problem:
                raise BadInputError(problem)
            files = [each.file_for(name) for each in partners]
        except BadInputError as error:
            return Input(input_id, source, problem=str(error))
        # The smallest file tells the size at the least cost.
        size = holder.measure(min(files, key=lambda file: file.stamp.size))
        stamps = tuple(file.stamp for file in files)
        return Input(input_id, source, _weight(recipe, size, len(files)), stamps, _payload(files))

    return in_order(matched, holder.images(leader, survey), lambda _: holder.remote)


def _payload(files: list[File]) -> dict[str, Any] | None:
    places = [file.place for file in files if file.place]
    spans = [span for place in places for span in place["spans"]]
    return {PLACE: {**places[0], "spans": spans}} if places else None


class _Partners:
    """The files of one folder, by a frame's name or else by its stem."""

    def __init__(self, holder: Holder, folder: str) -> None:
        self._holder = holder
        self._folder = folder

    def file_for(self, name: str) -> File:
        path = os.path.join(self._folder, name)
        if not self._holder.has(path):
            alike = self._by_stem.get(os.path.splitext(name)[0], [path])
            if len(alike) > 1:
                raise BadInputError(f"both {alike[0]} and {alike[1]} could be its partner")
            path = alike[0]
        return self._holder.find(path)

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for name, _ in self._holder.images(self._folder, Survey()):
            paths[os.path.splitext(name)[0]].append(os.path.join(self._folder, name))
        return dict(paths)


def _weight(recipe: Patches, size: tuple[int, int] | BadInputError, fields: int) -> int:
    """As if the mask kept everything."""
    if isinstance(size, BadInputError):
        return 0  # The encoder names the file.
    if recipe.whole_frames:
        return 3 * fields * size[0] * size[1]
    rows, columns = (len(cell_starts(side, recipe.patch_size, recipe.jitter)) for side in size)
    return 3 * fields * rows * columns * recipe.stored_side**2 * recipe.draws
