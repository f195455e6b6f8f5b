"""Finding the aligned folders of a source."""

from collections.abc import Iterator

from shardprep.errors import BadInputError, SourceError
from shardprep.interface import FileStamp, Survey
from shardprep.media.archives import Archive, is_archive, read_archive
from shardprep.media.folders import Listed, stamp_of
from shardprep.media.image_sources import (
    REQUESTS_OF_AN_ARCHIVE,
    ImageSource,
    whole_archive,
)
from shardprep.media.remote.prefetcher import in_order
from shardprep.media.search import Search
from shardprep.recipes.patches.holders import AtUrl, Holder, InArchive, OnDisk
from shardprep.recipes.patches.recipe import Patches
from shardprep.storage import is_url, join_source, redact


def find_holders(
    recipe: Patches, source: ImageSource, search: Search, survey: Survey
) -> Iterator[Holder]:
    """The source itself, or else each of its archives."""
    root = source.root
    if source.kind == "manifest":
        raise SourceError(
            f"{redact(source.path)} is not a folder or an archive.\n"
            "Give the one that holds target/ and input/."
        )
    if source.kind == "archive":
        yield _in_archive(recipe, root, whole_archive(root, search), search)
        return
    if source.kind == "folder":
        folder = (AtUrl if is_url(root) else OnDisk)(root, search, survey)
        if _has_a_named_folder(recipe, folder) or not _has_only_archives(source, search, survey):
            yield folder
            return

    def read(listed: Listed) -> Archive:
        try:
            return read_archive(join_source(root, listed[0]), stamp_of(root, listed), search)
        except BadInputError as error:
            return Archive(FileStamp(listed[0], 0, 0), listed[0], damage=str(error))

    archives = (listed for listed in source.listed(survey) if is_archive(listed[0]))
    for archive in in_order(read, archives, lambda _: REQUESTS_OF_AN_ARCHIVE * is_url(root)):
        if not archive.is_own:
            yield _in_archive(recipe, join_source(root, archive.name), archive, search)


def _has_only_archives(source: ImageSource, search: Search, survey: Survey) -> bool:
    found = False
    for path, _ in source.listed(Survey(output=survey.output)):
        if search.by_name(path):
            return False
        found = found or is_archive(path)
    return found


def _in_archive(recipe: Patches, path: str, archive: Archive, search: Search) -> Holder:
    whole = InArchive(path, archive, search)
    if not _has_a_named_folder(recipe, whole) and len(tops := whole.subfolders()) == 1:
        inner = InArchive(path, archive, search, tops[0] + "/")
        if _has_a_named_folder(recipe, inner) or not _may_be_flat(recipe, inner):
            return inner
    return whole


def _named(recipe: Patches) -> dict[str, str]:
    return {
        "input": recipe.input_folder,
        "target": recipe.target_folder,
        "mask": recipe.mask_folder,
        **{name: name for name in recipe.extra},
    }


def _has_a_named_folder(recipe: Patches, holder: Holder) -> bool:
    return any(map(holder.has_folder, _named(recipe).values()))


def _may_be_flat(recipe: Patches, holder: Holder) -> bool:
    """Whether all its images may be the input. Not if a name could be a slip for a folder's."""
    renamed = any(name != field for field, name in _named(recipe).items())
    return recipe.whole_frames and not (renamed and holder.subfolders())


def find_folders(recipe: Patches, holder: Holder) -> dict[str, str]:
    """Each field's folder."""
    named = _named(recipe)
    found = {field: name for field, name in named.items() if holder.has_folder(name)}
    if not found and not recipe.extra and _may_be_flat(recipe, holder):
        return {"input": ""}
    optional = ["mask", "target"] if recipe.whole_frames else ["mask"]
    present = [name + "/" for name in holder.subfolders()]
    for field, name in named.items():
        if field not in found and (field not in optional or name != field):
            option = "--extra" if field in recipe.extra else f"--{field}-folder"
            cure = (
                f"Name the right one with {option}."
                if present
                else "For plain images, pass --whole-frames."
            )
            listed = ", ".join(present[:10]) or "no folder"
            raise SourceError(f"{holder.label} has no {name}/; it has {listed}.\n{cure}")
    return found
