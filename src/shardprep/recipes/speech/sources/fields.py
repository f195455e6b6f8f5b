"""Which fields an utterance has, and where each comes from."""

import os
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Literal, NamedTuple

from shardprep.errors import OptionError, SourceError
from shardprep.media.arrays import is_ark
from shardprep.recipes.speech.sources.numbers import NUMBER_TYPES
from shardprep.recipes.speech.sources.random_arrays import integer_bounds
from shardprep.sources.stamps import with_faults_explained
from shardprep.storage.files import join_path, parent_path, stat_file
from shardprep.storage.urls import base_name, is_url, local_path

AUDIO_TYPES = ("sound", "kaldi_ark")
FILE_TYPES = (*AUDIO_TYPES, "npy", "hdf5")
_TYPES = (*FILE_TYPES, *NUMBER_TYPES, "text", "rttm", "rand_float")


class FieldSource(NamedTuple):
    name: str
    type: str
    path: str
    """The source, as the user gave it."""
    roots: tuple[str, ...]
    """The absolute folders against which its relative paths are tried, in order."""
    layout: Literal["table", "archive", "folder"] = "table"
    """An archive is an ark or HDF5 file, which holds the values as well as the ids."""
    segments: str | None = None
    """The table that cuts this source's recordings into utterances."""

    @property
    def label(self) -> str:
        """A name for the source that stays the same when the corpus moves."""
        return base_name(self.path)


def kaldi_fields(folder: str) -> list[FieldSource]:
    """The fields of a Kaldi data folder, or none if it is not one."""
    tables = [
        ("wav.scp", "speech", "sound"),
        ("text", "text", "text"),
        ("utt2spk", "speaker", "text"),
        ("feats.scp", "feats", "kaldi_ark"),
    ]
    found = {
        name: listed_field(path, name, kind)
        for file, name, kind in tables
        if _is_table(path := join_path(folder, file))
    }
    if "speech" not in found:
        # The features then set the ids, and are cut into segments already.
        return [found.pop("feats"), *found.values()] if "feats" in found else []
    if _is_table(segments := join_path(folder, "segments")):
        found["speech"] = found["speech"]._replace(segments=segments)
    return list(found.values())


def listed_field(path: str, name: str, kind: str) -> FieldSource:
    path = local_path(path)
    beside = as_root(parent_path(path))
    if kind == "hdf5" or (kind == "kaldi_ark" and _holds_objects(path)):
        return FieldSource(name, kind, path, (beside,), "archive")
    return FieldSource(name, kind, path, tuple(dict.fromkeys([os.getcwd(), beside])))


def as_root(folder: str) -> str:
    return folder if is_url(folder) else os.path.abspath(folder)


def check_data(data: Sequence[tuple[str, str, str]], taken: Sequence[FieldSource] = ()) -> None:
    """Refuse names and types that cannot work, without opening a file."""
    owners = {field.name: field.path for field in taken}
    for path, name, kind in data:
        option = f"--data {path},{name},{kind}"
        if name in owners:
            raise OptionError(
                f"{option}: the name {name!r} is already that of {owners[name]}.\n"
                "Give each source a name of its own."
            )
        if not name or name == "__id__" or name.endswith("_lengths"):
            raise OptionError(
                f"{option}: {name!r} cannot be a name, as batches keep `__id__` and names that "
                "end in `_lengths` for themselves.\nChoose another name."
            )
        _check_type(option, kind)
        owners[name] = path


def check_folder(folder: str) -> None:
    found = with_faults_explained(folder, lambda: stat_file(folder))
    if found and not found.is_folder:
        raise SourceError(
            f"{folder} is a file.\nGive a Kaldi data folder or a folder of audio files, "
            f"or name the table's type, as in --data {folder},speech,sound."
        )
    if not found:
        raise SourceError(f"{folder} does not exist.\nCheck the path of the folder.")


def _check_type(option: str, kind: str) -> None:
    if bounds := integer_bounds(kind):
        if not -(2**63) <= bounds[0] < bounds[1] <= 2**63:
            raise OptionError(
                f"{option}: rand_int_L_H draws int64 values from L up to H, without H.\n"
                "Give an L below H, as in rand_int_0_10."
            )
    elif kind not in _TYPES:
        known = [*_TYPES, "rand_int_L_H"]
        guess = "".join(f" Did you mean {near}?" for near in get_close_matches(kind, known, 1))
        raise OptionError(
            f"{option}: {kind!r} is not a type.{guess}\n"
            f"The types are {', '.join(known)} (such as rand_int_0_10)."
        )


def _is_table(path: str) -> bool:
    if is_url(path):
        return _is_object(path)
    # A dangling link counts, so that it is reported and no field silently goes missing.
    return os.path.lexists(path) and not os.path.isdir(path)


def _is_object(url: str) -> bool:
    found = stat_file(url)
    return found is not None and not found.is_folder


def _holds_objects(path: str) -> bool:
    readable = (
        _is_object(path) if is_url(path) else os.path.isfile(path) and os.access(path, os.R_OK)
    )
    return readable and with_faults_explained(path, lambda: is_ark(path))
