"""Matching each frame with its partners in the other folders."""

import functools
import os
from collections import defaultdict
from collections.abc import Iterator

from shardprep.errors import BadInputError, SourceError
from shardprep.interface import FileStamp, Input, Survey
from shardprep.media.files import explain_fault, read_file, stamp_listed_file
from shardprep.media.folders import scan_folder, walk
from shardprep.media.images import ImageReader, is_image_file
from shardprep.recipes.patches.grid import cell_starts
from shardprep.recipes.patches.recipe import Patches


def scan(recipe: Patches, root: str, survey: Survey) -> Iterator[Input]:
    """An input for each frame. Its files are in the order of the fields."""
    folders = _find_folders(recipe, root)
    survey.facts["fields"] = list(folders)
    unused = [
        name
        for name in _subfolders(root)
        if name not in folders.values()
        and os.path.realpath(os.path.join(root, name)) != survey.output
    ]
    if unused and folders["input"]:
        survey.warnings.append(
            f"{', '.join(unused[:10])} in {root} will not be read.\n"
            "To use such a folder, name it with --target-folder, --mask-folder or --extra."
        )
    leader = folders.get("target", folders["input"])
    partners = [_Partners(root, folder) for folder in folders.values()]
    reader = recipe.image_reader()
    for item in scan_folder(os.path.join(root, leader), is_image_file, 0, survey):
        source = os.path.join(leader, item.id)
        try:
            if item.problem:
                raise BadInputError(item.problem)
            files = tuple(each.stamp_for(item.id) for each in partners)
            yield Input(item.id, source, _weight(recipe, reader, root, files), files)
        except BadInputError as error:
            yield Input(item.id, source, problem=str(error))


def _find_folders(recipe: Patches, root: str) -> dict[str, str]:
    if not os.path.isdir(root):
        raise SourceError(f"{root} is not a folder.\nGive the one that holds target/ and input/.")
    named = {
        "input": recipe.input_folder,
        "target": recipe.target_folder,
        "mask": recipe.mask_folder,
    }
    named |= {name: name for name in recipe.extra}
    found = {
        field: name for field, name in named.items() if os.path.isdir(os.path.join(root, name))
    }
    if recipe.whole_frames and not found and not recipe.extra:
        return {"input": ""}
    optional = ["mask", "target"] if recipe.whole_frames else ["mask"]
    present = [name + "/" for name in _subfolders(root)]
    for field, name in named.items():
        if field not in found and (field not in optional or name != field):
            option = "--extra" if field in recipe.extra else f"--{field}-folder"
            cure = (
                f"Name the right one with {option}."
                if present
                else "For plain images, pass --whole-frames."
            )
            listed = ", ".join(present[:10]) or "no folder"
            raise SourceError(f"{root} has no {name}/; it has {listed}.\n{cure}")
    return found


def _subfolders(root: str) -> list[str]:
    try:
        names = sorted(name for name in os.listdir(root) if not name.startswith("."))
    except OSError as error:
        raise explain_fault(root, error) from error
    return [name for name in names if os.path.isdir(os.path.join(root, name))]


class _Partners:
    """The files of one folder, by a frame's name or else by its stem."""

    def __init__(self, root: str, folder: str) -> None:
        self._root = root
        self._folder = folder

    def stamp_for(self, name: str) -> FileStamp:
        path = os.path.join(self._folder, name)
        if not os.path.lexists(os.path.join(self._root, path)):
            alike = self._by_stem.get(os.path.splitext(name)[0], [path])
            if len(alike) > 1:
                raise BadInputError(f"both {alike[0]} and {alike[1]} could be its partner")
            path = alike[0]
        return stamp_listed_file(self._root, path)

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        folder, paths = os.path.join(self._root, self._folder), defaultdict(list)
        for name in walk(folder, Survey()):
            if is_image_file(os.path.join(folder, name)):
                paths[os.path.splitext(name)[0]].append(os.path.join(self._folder, name))
        return dict(paths)


def _weight(recipe: Patches, reader: ImageReader, root: str, files: tuple[FileStamp, ...]) -> int:
    """As if the mask kept everything. The smallest file tells the size at the least cost."""
    try:
        picture = reader.open(read_file(root, min(files, key=lambda stamp: stamp.size)))
    except BadInputError:
        return 0  # The encoder names the file.
    if recipe.whole_frames:
        return 3 * len(files) * picture.width * picture.height
    rows, columns = (
        len(cell_starts(length, recipe.patch_size, recipe.jitter))
        for length in (picture.height, picture.width)
    )
    return 3 * len(files) * rows * columns * recipe.stored_side**2 * recipe.draws
