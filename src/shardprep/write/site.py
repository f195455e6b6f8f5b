"""Taking up an output folder for one run, and leaving it tidy."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from shardprep.errors import JobError, StorageError
from shardprep.storage import WORK, Folder, LocalFolder
from shardprep.write import output, staging
from shardprep.write.settings import Part
from shardprep.write.staging import Staging

_PART_FOLDER = re.compile(r"part-[0-9]+-of-[0-9]+")
_PART_LOCK = re.compile(rf"{_PART_FOLDER.pattern}\.lock")


@dataclass(frozen=True)
class Site:
    out: Folder
    scratch: str
    staging: Staging | None = None
    """Only a disk has it. A bucket has no rename, so `--overwrite` builds in place there."""
    locks: tuple[int, ...] = ()
    """Descriptors that workers inherit."""
    swapped: bool = False
    """Whether this run began by finishing an `--overwrite` that was cut short."""


@contextmanager
def occupy(out: Folder, part: Part | None) -> Iterator[Site]:
    """Parts share the folder, and each touches only its own files."""
    if not isinstance(out, LocalFolder):
        output.refuse_foreign_folder(out)
        with tempfile.TemporaryDirectory(prefix="shardprep-") as scratch:
            yield Site(out, scratch)
        return
    existed = os.path.lexists(out.path)
    out = LocalFolder(out.path, out.label(), part.work if part else WORK)
    staged = Staging(out)
    out.refuse_links()
    if not staging.swap_has_begun(staged, out):
        output.refuse_foreign_folder(out)  # Before a lock file is put in it.
    with ExitStack() as stack:
        if not existed and not part:
            stack.callback(out.remove_if_empty)
        locks = [stack.enter_context(out.lock(shared=part is not None))]
        if swapped := staging.swap_has_begun(staged, out):
            if part:
                raise JobError(f"a merge of {out.label()} was cut short.\nRun prep merge again.")
            staging.swap_in(staged, out)
            output.refuse_foreign_folder(out)
        if part:
            locks.append(stack.enter_context(out.lock(f"{part.work}.lock")))
        try:
            out.remove_scratch()
            for folder in (out, staged):
                folder.remove_temporary_files()
            yield Site(out, out.scratch, staged, tuple(locks), swapped)
        finally:
            with suppress(StorageError):
                for folder in (staged, out):
                    _tidy(folder, whole=part is None)


def _tidy(folder: LocalFolder, *, whole: bool) -> None:
    for name in folder.names(WORK) if whole else ():
        if _PART_FOLDER.fullmatch(name):  # A part that was killed left it.
            _tidy(LocalFolder(folder.path, work=f"{WORK}/{name}"), whole=False)
        elif _PART_LOCK.fullmatch(name):
            folder.remove(f"{WORK}/{name}")
    folder.remove_scratch()
    folder.remove_temporary_files()
    folder.remove_if_empty(folder.work)
    if whole and isinstance(folder, Staging):
        folder.remove_if_unused()
