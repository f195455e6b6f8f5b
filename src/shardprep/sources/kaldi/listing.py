"""Finding the source of each field, and reading it into a table of its ids."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from difflib import get_close_matches
from typing import NamedTuple

from shardprep.errors import BadInputError, OptionError, SourceError, StorageError
from shardprep.interface import Survey
from shardprep.sources.kaldi.audio_folder import list_audio_folder
from shardprep.sources.kaldi.commands import without_commands
from shardprep.sources.kaldi.model import (
    AUDIO_TYPES,
    FILE_TYPES,
    NUMBER_TYPES,
    Excerpt,
    FieldSource,
    Inspector,
    as_root,
    integer_bounds,
    parse_excerpt,
    read_table,
)
from shardprep.sources.kaldi.rttm import Rttm
from shardprep.sources.model import SourceOptions
from shardprep.sources.stamps import explain_fault, stamp_file, with_faults_explained
from shardprep.sources.tables.join import Database, KeyedRow, Table, place
from shardprep.storage import is_url, join_path, local_path, parent_path, stat_file
from shardprep.storage.urls import hide_secrets, hiding_secrets

_TYPES = (*FILE_TYPES, *NUMBER_TYPES, "text", "rttm", "rand_float")
_FOLDER_TABLES = (
    ("wav.scp", "speech", "sound"),
    ("text", "text", "text"),
    ("utt2spk", "speaker", "text"),
    ("feats.scp", "feats", "kaldi_ark"),
)


class KaldiSource(NamedTuple):
    """Names a Kaldi folder or a folder of audio files, further tables, or both."""

    folder: str | None
    data: Sequence[tuple[str, str, str]]  # The path, the name and the type of each `--data`.
    options: SourceOptions
    allow_commands: bool


class Segments:
    """Holds Kaldi's `segments`, which lists utterances as excerpts of recordings."""

    def __init__(self, database: Database, table: Table) -> None:
        self.table = table
        name = database.create("recording TEXT")
        rows = ((row.value.split(None, 1)[0],) for row in table if row.value)
        database.connection.executemany(f"INSERT INTO {name} VALUES (?)", rows)
        counts = database.connection.execute(f"SELECT recording, count(*) FROM {name} GROUP BY 1")
        totals = (KeyedRow(recording, 0, str(total)) for recording, total in counts)
        self.recordings = Table(database, table.path, totals)

    def uses(self, recording: str) -> int:
        """Return how many segments the recording has."""
        row = self.recordings.get(recording)
        return int(row.value) if row else 0

    def excerpt(self, row: KeyedRow) -> Excerpt:
        try:
            return parse_excerpt(row.value)
        except BadInputError as error:
            raise BadInputError(f"{place(self.table.label, row.line)}: {error}") from None


class Listing(NamedTuple):
    """Holds one field's rows by id."""

    field: FieldSource
    table: Table
    segments: Segments | None = None
    rttm: Rttm | None = None

    @property
    def utterances(self) -> Table:
        """With segments, `table` lists recordings instead."""
        return self.segments.table if self.segments else self.table

    def has_urls(self) -> bool:
        """Return whether its values may lie in files at URLs."""
        in_files = self.field.type in FILE_TYPES
        return in_files and (is_url(self.field.path) or self.table.mentions_urls())


def is_kaldi_folder(folder: str) -> bool:
    return any(_is_table(join_path(folder, name)) for name in ("wav.scp", "feats.scp"))


@contextmanager
def open_listings(
    source: KaldiSource, inspector: Inspector, survey: Survey
) -> Iterator[tuple[list[Listing], Database]]:
    """Read and check every table: the folder's, then those of `--data`.

    They last as long as the block, and no error that leaves it shows a URL's login or query.
    """
    given = [source.folder, *(path for path, _, _ in source.data)]
    try:
        with hiding_secrets(*given), closing(Database()) as database:
            listings = _list_all(source, inspector, database, survey)
            warnings = [*survey.warnings, *_warnings(listings)]
            survey.warnings[:] = [hide_secrets(warning, given) for warning in warnings]
            yield listings, database
    except sqlite3.OperationalError as error:
        raise StorageError(
            f"The tables cannot be joined in the temporary folder: {error}.\n"
            "Make room there, or point TMPDIR at another folder."
        ) from error


def _list_all(
    source: KaldiSource, inspector: Inspector, database: Database, survey: Survey
) -> list[Listing]:
    _check_data(source.data)
    listings: list[Listing] = []
    fields: list[FieldSource] = []
    if source.folder is not None:
        _check_folder(folder := local_path(source.folder))
        if not (fields := _folder_fields(folder, inspector)):
            is_audio = inspector.is_audio_file
            found = list_audio_folder(
                folder, is_audio, source.options, database, survey, has_data=bool(source.data)
            )
            listings = [Listing(field, table) for field, table in found]
        _check_data(source.data, fields or [listing.field for listing in listings])
    fields += [_field(*given, inspector) for given in source.data]
    return listings + [_list(field, source, inspector, database) for field in fields]


def _folder_fields(folder: str, inspector: Inspector) -> list[FieldSource]:
    """Return the fields of a Kaldi data folder, or none if it is not one."""
    found = {
        name: _field(path, name, kind, inspector)
        for file, name, kind in _FOLDER_TABLES
        if _is_table(path := join_path(folder, file))
    }
    if "speech" not in found:
        # The features then set the ids, and are cut into segments already.
        return [found.pop("feats"), *found.values()] if "feats" in found else []
    if _is_table(segments := join_path(folder, "segments")):
        found["speech"] = found["speech"]._replace(segments=segments)
    return list(found.values())


def _field(path: str, name: str, kind: str, inspector: Inspector) -> FieldSource:
    path = local_path(path)
    beside = as_root(parent_path(path))
    if kind == "hdf5" or (kind == "kaldi_ark" and _holds_objects(path, inspector)):
        return FieldSource(name, kind, path, (beside,), "archive")
    return FieldSource(name, kind, path, tuple(dict.fromkeys([os.getcwd(), beside])))


def _list(
    field: FieldSource, source: KaldiSource, inspector: Inspector, database: Database
) -> Listing:
    options = source.options
    if field.type == "rttm":
        rttm = Rttm(database, field.path, options)
        return Listing(field, _filled(rttm.table), rttm=rttm)
    if field.layout == "archive":
        return Listing(field, _filled(Table(database, field.path, _archive_rows(field, inspector))))
    rows = read_table(field.path, options)
    if field.type in AUDIO_TYPES and not source.allow_commands:
        rows = without_commands(field.path, rows)
    table = _filled(Table(database, field.path, rows))
    if field.segments is None:
        return Listing(field, table)
    cuts = Table(database, field.segments, read_table(field.segments, options))
    return Listing(field, table, Segments(database, _filled(cuts)))


def _archive_rows(field: FieldSource, inspector: Inspector) -> Iterator[KeyedRow]:
    """An ark's rows are those that its scp would have. An HDF5 file's give their sizes."""
    try:
        stamp_file(os.curdir, field.path)
        if field.type == "hdf5":
            datasets = inspector.list_hdf5(field.path)
            yield from (KeyedRow(key, 0, str(size)) for key, size in datasets)
        else:
            for key, offset in inspector.list_ark(field.path):
                yield KeyedRow(key, 0, f"{field.label}:{offset}")
    except BadInputError as error:
        raise SourceError(
            f"{field.path} cannot be read as {field.type}: {error}.\n"
            "Check the path and the type, or write the file again."
        ) from None
    except OSError as error:
        raise explain_fault(field.path, error) from error


def _filled(table: Table) -> Table:
    if not table:
        raise SourceError(f"{table.path} lists no utterances.\nFill it, or leave it out.")
    return table


def _warnings(listings: list[Listing]) -> Iterator[str]:
    first = listings[0]
    for listing in listings:
        wanted = [first.utterances]
        if listing.rttm:
            yield from listing.rttm.warnings()
            wanted += [first.segments.recordings] if first.segments else []
        if listing.segments:
            wanted = [listing.segments.recordings]
        elif listing is first:
            continue
        total, example = listing.table.surplus(*wanted)
        if total:
            ids = "1 id that is" if total == 1 else f"{total:,} ids that are"
            yield (
                f"{listing.table.path} has {ids} not in {first.utterances.path} and "
                f"will be left out, such as {example!r}."
            )


def _check_data(data: Sequence[tuple[str, str, str]], taken: Sequence[FieldSource] = ()) -> None:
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


def _check_folder(folder: str) -> None:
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


def _holds_objects(path: str, inspector: Inspector) -> bool:
    readable = (
        _is_object(path) if is_url(path) else os.path.isfile(path) and os.access(path, os.R_OK)
    )
    return readable and with_faults_explained(path, lambda: inspector.is_ark(path))
