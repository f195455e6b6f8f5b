"""Every source, read into a table of its ids."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from shardprep.errors import BadInputError, SourceError
from shardprep.interface import Survey
from shardprep.media.arrays import list_ark, list_hdf5
from shardprep.recipes.speech.sources.audio_folder import list_audio_folder
from shardprep.recipes.speech.sources.commands import without_commands
from shardprep.recipes.speech.sources.fields import (
    AUDIO_TYPES,
    FILE_TYPES,
    FieldSource,
    check_data,
    check_folder,
    kaldi_fields,
    listed_field,
)
from shardprep.recipes.speech.sources.options import SourceOptions
from shardprep.recipes.speech.sources.rttm import Rttm
from shardprep.recipes.speech.sources.segments import Segments
from shardprep.recipes.speech.sources.tables import read_rows
from shardprep.sources.stamps import explain_fault, stamp_file
from shardprep.sources.tables.join import Database, KeyedRow, Table
from shardprep.storage.files import local_copy
from shardprep.storage.urls import is_url, local_path


class Listing(NamedTuple):
    field: FieldSource
    table: Table
    segments: Segments | None = None
    rttm: Rttm | None = None

    @property
    def utterances(self) -> Table:
        """With segments, `table` lists recordings instead."""
        return self.segments.table if self.segments else self.table

    def has_urls(self) -> bool:
        """Whether its values may lie in files at URLs."""
        in_files = self.field.type in FILE_TYPES
        return in_files and (is_url(self.field.path) or self.table.mentions_urls())


def list_sources(
    folder: str | None, options: SourceOptions, database: Database, survey: Survey
) -> list[Listing]:
    """The folder's fields, then those of `--data`."""
    check_data(options.data)
    listings: list[Listing] = []
    fields: list[FieldSource] = []
    if folder is not None:
        check_folder(folder := local_path(folder))
        if not (fields := kaldi_fields(folder)):
            found = list_audio_folder(folder, options, database, survey)
            listings = [Listing(field, table) for field, table in found]
        check_data(options.data, fields or [listing.field for listing in listings])
    fields += [listed_field(*source) for source in options.data]
    listings += [_list(field, options, database, survey) for field in fields]
    survey.warnings.extend(_warnings(listings))
    return listings


def _list(
    field: FieldSource, options: SourceOptions, database: Database, survey: Survey
) -> Listing:
    if field.type == "rttm":
        rttm = Rttm(database, field.path, options)
        return Listing(field, _filled(rttm.table), rttm=rttm)
    if field.layout == "archive":
        return Listing(field, _filled(Table(database, field.path, _archive_rows(field, survey))))
    rows = read_rows(field.path, options)
    if field.type in AUDIO_TYPES and not options.allow_commands:
        rows = without_commands(field.path, rows)
    table = _filled(Table(database, field.path, rows))
    if field.segments is None:
        return Listing(field, table)
    cuts = Table(database, field.segments, read_rows(field.segments, options))
    return Listing(field, table, Segments(database, _filled(cuts)))


def _archive_rows(field: FieldSource, survey: Survey) -> Iterator[KeyedRow]:
    """An ark's rows are those that its scp would have. An HDF5 file's give their sizes."""
    try:
        stamp_file(os.curdir, field.path)
        if field.type == "hdf5":
            datasets = list_hdf5(field.path, local_copy(field.path, survey.scratch), survey)
            yield from (KeyedRow(key, 0, str(size)) for key, size in datasets)
        else:
            for key, offset, _ in list_ark(field.path):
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
