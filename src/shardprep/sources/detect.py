"""The one place that tells what kind of source a path names.

`open_source` goes by the path alone, which is all that a worker needs. For the scan,
`recognize` also looks inside, for one of the layouts in which corpora are published.
"""

import itertools
import os
import re
from collections.abc import Callable, Sequence

from shardprep.errors import OptionError, SourceError
from shardprep.interface import Survey
from shardprep.sources.archives import is_archive
from shardprep.sources.cells import CellTable
from shardprep.sources.files import FileSource
from shardprep.sources.folders import is_folder, is_wanted, split_pattern
from shardprep.sources.layouts.coco import coco_file, coco_folder
from shardprep.sources.layouts.common_voice import common_voice_file, common_voice_folder
from shardprep.sources.layouts.foreign import refuse_foreign_file, refuse_foreign_folder
from shardprep.sources.layouts.lhotse import lhotse_file, lhotse_folder
from shardprep.sources.layouts.metadata import metadata_folder
from shardprep.sources.manifests import TableSource
from shardprep.sources.model import Schema, Source, SourceOptions
from shardprep.sources.sidecars import TABLE_NAME
from shardprep.sources.splits import files_of_split, refuse_split
from shardprep.sources.tables import TableFile
from shardprep.sources.tables.columns import show_all
from shardprep.sources.tables.text import codec_of
from shardprep.storage import base_name, is_url, join_path, local_path, parent_path, redact

FolderLayout = Callable[[FileSource, Sequence[str], Survey], Source | None]
"""Given a folder or a pattern and its first files, returns the source that reads it, if it fits."""
FileLayout = Callable[[TableSource, Survey], Source | None]
"""The same for one file."""

_FILES_GLANCED_AT = 2000
_COLUMNAR = (".parquet", ".arrow")
# What `datasets` writes beside its tables.
_DESCRIPTION = re.compile(r"(dataset_infos?|dataset_dict|state)\.json|cache-\w+\.arrow")


def names_table(path: str) -> bool:
    return bool(TABLE_NAME.search(path)) and not _DESCRIPTION.fullmatch(base_name(path))


def open_source(path: str, schema: Schema, options: SourceOptions) -> Source:
    """Return the source at a path, a URL or a pattern. It is a table if it is nothing else."""
    data_root = options.data_root and local_path(options.data_root)
    if split := split_pattern(path):
        home, pattern = split
        return FileSource("pattern", path, home, data_root or home, schema, options, pattern)
    if is_folder(path):
        return FileSource("folder", path, path, data_root or path, schema, options)
    if is_archive(base_name(path)):
        return FileSource("archive", path, path, path, schema, options)
    home = local_path(parent_path(path) or ".")
    return TableSource("manifest", path, home, data_root or home, schema, options)


def recognize(source: Source, survey: Survey) -> Source:
    """Return the source that lists this one's rows, and refuse options that it has no use for."""
    found = find_layout(source, survey)
    if not found:
        _check_plain(source)
    return found or source


def find_layout(source: Source, survey: Survey) -> Source | None:
    """Return the source that reads this one as a published layout, if it has one."""
    if source.options.as_released:
        return None
    if isinstance(source, TableSource):
        refuse_foreign_file(source.path)
        found = (layout(source, survey) for layout in _FILE_LAYOUTS)
    elif isinstance(source, FileSource) and source.kind != "archive":
        listed = itertools.islice(source.listed(Survey(output=survey.output)), _FILES_GLANCED_AT)
        first = [path for path, _ in listed]
        refuse_foreign_folder(source, first)
        found = (layout(source, first, survey) for layout in _FOLDER_LAYOUTS)
    else:
        return None
    return next(filter(None, found), None)


def _check_plain(source: Source) -> None:
    shown, options = redact(source.path), source.options
    gives_columns = isinstance(source, FileSource) and source.gives_columns
    if not gives_columns or source.kind == "pattern":  # Else it chooses a folder at the top.
        refuse_split(shown, options.split)
    if source.kind != "manifest":
        kind = f"{'an' if source.kind == 'archive' else 'a'} {source.kind}"
        if options.data_root or (options.encoding and not gives_columns):
            flags = "--data-root is" if gives_columns else "--data-root and --encoding are"
            raise OptionError(f"{flags} for a manifest, and {shown} is {kind}.")
        if options.encoding:
            codec_of(shown, b"", options.encoding)  # It refuses an unknown name.
        if options.columns and not source.schema.roles_in_sidecars:
            raise OptionError(f"--columns is for tables, and {shown} is {kind} without any.")
    is_file = source.kind == "manifest" and (is_url(source.path) or os.path.isfile(source.path))
    if is_file and is_wanted(source.schema.files, source.path):
        raise SourceError(f"{shown} is one input.\nGive a folder of them, or a manifest.")


def _tables_alone(source: FileSource, first: Sequence[str], survey: Survey) -> Source | None:
    """Recognise tables with no loose file of the schema's kind, or ones that hold their files."""
    tables = [path for path in first if names_table(path)]
    if not tables or not (_holds_files(source, first, tables) or _has_no_media(source, survey)):
        return None
    listed = [path for path, _ in source.listed(survey)]
    chosen = _choose_tables(source, listed, source.options.split, survey)
    survey.passed_over += sum(not names_table(path) for path in listed)
    return source.as_tables(TableSource, chosen)


def _holds_files(source: FileSource, first: Sequence[str], tables: Sequence[str]) -> bool:
    """A repository may have a picture for its README, and img2dataset's tables only list tars."""
    columnar = [path for path in tables if path.endswith(_COLUMNAR)]
    if not columnar or not source.schema.roles or any(map(is_archive, first)):
        return False
    if source.schema.whole_rows:  # Such rows need no files.
        return True
    table = CellTable.open(source, TableFile.at(join_path(source.home, columnar[0])))
    return bool(table and table.has_files)


def _has_no_media(source: FileSource, survey: Survey) -> bool:
    paths = (path for path, _ in source.listed(Survey(output=survey.output)))
    return not any(
        not names_table(path)
        and (is_archive(path) or is_wanted(source.schema.files, join_path(source.home, path)))
        for path in paths
    )


def _choose_tables(
    source: Source, paths: Sequence[str], split: str | None, survey: Survey
) -> list[str]:
    """Leave out the descriptions that lie beside tables, and the tables of other splits."""
    tables = [path for path in paths if names_table(path)]
    described = [path for path in tables if path.endswith(".json")]
    if described and any(path.endswith(_COLUMNAR) for path in tables):
        tables = [path for path in tables if not path.endswith(".json")]
        survey.warnings.append(
            f"{show_all(described)} beside the tables of {redact(source.path)} went unread. "
            "If that holds rows, add it with --append."
        )
    if source.kind == "pattern" and not split:  # The user has chosen already.
        return tables
    return files_of_split(redact(source.path), tables, split, survey)


_FOLDER_LAYOUTS: Sequence[FolderLayout] = (
    common_voice_folder,
    lhotse_folder,
    coco_folder,
    metadata_folder,
    _tables_alone,
)
_FILE_LAYOUTS: Sequence[FileLayout] = (common_voice_file, lhotse_file, coco_file)
