"""Choosing one split among files whose names or folders say which they belong to."""

import os
import re
from collections.abc import Collection, Sequence

from shardprep.errors import OptionError, SourceError
from shardprep.interface import Survey

DEFAULT_SPLIT = "train"

_KEYWORD = re.compile(r"(?<![a-z])(train|validation|valid|val|dev|test|eval)(?![a-z])")
_NUMBERED = re.compile(r"(.+)-[0-9]{5}-of-[0-9]{5}")


def choose_split(label: str, names: Collection[str], split: str | None, survey: Survey) -> str:
    """Return the split to read of those that a source has, and say which are left.

    Without `--split` it is `train`, or the only one.
    """
    chosen = split or (DEFAULT_SPLIT if len(names) > 1 else next(iter(names)))
    others = ", ".join(sorted(set(names) - {chosen}))
    if chosen not in names:
        raise OptionError(
            f"{label} has no split {chosen}; it has {others}.\nName one with --split."
        )
    if others:
        survey.warnings.append(
            f"only the split {chosen} of {label} is read; left: {others}.\n"
            "To prepare another, name it with --split."
        )
    return chosen


def refuse_split(label: str, split: str | None) -> None:
    """Refuse `--split` for a source that has none, as all of it would be read."""
    if split:
        raise OptionError(f"{label} names no splits.\nLeave out --split {split}.")


def files_of_split(
    label: str, paths: Sequence[str], split: str | None, survey: Survey
) -> list[str]:
    """Return those of a folder's tables that are of one split, or all if none names a split."""
    splits = {path: split_of(path, split) for path in paths}
    if not any(splits.values()):
        refuse_split(label, split)
        return list(paths)
    if unnamed := [path for path in paths if not splits[path]]:
        survey.warnings.append(
            f"{len(unnamed):,} of the tables in {label} name no split and are not read, such as "
            f"{unnamed[0]}.\nTo read any tables together, give a pattern that matches them."
        )
    chosen = choose_split(label, set(filter(None, splits.values())), split, survey)
    kept = [path for path in paths if splits[path] == chosen]
    folders = sorted({os.path.dirname(path) for path in kept})
    if len(folders) > 1 and not all(folder.split("/")[0] == chosen for folder in folders):
        # A data set's configurations often overlap, as `all` and `clean` do.
        raise SourceError(
            f"{label} has the split {chosen} in several folders, such as {folders[0] or '.'} and "
            f"{folders[1]}.\nGive one of them, or a pattern that matches the tables that you want."
        )
    return kept


def split_of(path: str, asked: str | None = None) -> str | None:
    """Return the split that a relative path names, in the ways of Hugging Face's `datasets`."""
    *folders, name = path.split("/")
    numbered = _NUMBERED.match(name)
    if numbered and numbered[1] != "data":
        return numbered[1]
    if numbered and folders and name.endswith(".arrow"):  # As `save_to_disk` writes them.
        return folders[-1]
    for folder in reversed(folders):
        if folder == asked or _KEYWORD.search(folder):
            return folder
    if name.partition(".")[0] == asked:
        return asked
    found = _KEYWORD.search(name)
    return found[1] if found else None
