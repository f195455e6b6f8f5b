"""Common Voice: for each language a folder of `clips`, and a TSV file for each split."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from shardprep.errors import SourceError
from shardprep.interface import Survey
from shardprep.sources.files import FileSource
from shardprep.sources.folders import is_folder, list_matches
from shardprep.sources.manifests import TableSource
from shardprep.sources.model import Source
from shardprep.sources.roles import cast_columns
from shardprep.sources.splits import choose_split, refuse_split
from shardprep.sources.stamps import exists
from shardprep.sources.tables import TableRow, read_lines
from shardprep.sources.tables.columns import Columns
from shardprep.storage import base_name, is_url, join_path, parent_path, redact
from shardprep.storage.urls import is_web

_CLIPS = "clips"
_COLUMNS = {"client_id", "path", "sentence"}
_SPLITS = ("train", "dev", "test", "validated", "invalidated", "other")


class CommonVoice(TableSource):
    """Reads its tables, in which a quote is text and a `path` starts at the folder of clips."""

    def table_rows(self, path: str, optional: Sequence[str] = ()) -> Iterator[TableRow]:
        if not _is_table(self, path):
            raise SourceError(
                f"{redact(path)} is not a table of Common Voice's clips, as the first one is.\n"
                "Give a pattern that leaves it out."
            )
        lines = read_lines(path, self.options.encoding, self.options.limits)
        written = next(lines).text.split("\t")
        columns = self._columns(redact(path), written, optional)
        names, at_path = list(map(columns.name_for, written)), written.index("path")
        folder = "" if self.options.data_root or not _has_clips(path) else _CLIPS
        for number, (line, text, problem) in enumerate(lines):
            cells = text.split("\t")
            if len(cells) != len(names):
                problem = problem or f"{len(cells)} cells where the header has {len(names)}"
            if problem:
                yield TableRow(number, line, {}, problem)
                continue
            pairs = zip(names, cells, strict=True)
            fields = {name: cell for name, cell in pairs if cell or name not in columns.free}
            fields[self.schema.media[0]] = _clip(folder, cells[at_path])
            yield TableRow(number, line, fields, columns.check(fields))

    def _columns(self, label: str, names: list[str], optional: Sequence[str]) -> Columns:
        schema = self.schema
        roles = tuple(role for role in schema.roles if role.column not in schema.media)
        others = replace(schema, media=(), roles=roles)
        casting = cast_columns(label, names, (), others, dict(self.options.columns))
        known = schema.numeric, schema.nested, schema.free
        return Columns(schema.media, ["id", *optional], *known, casting.copied | casting.renamed)


def common_voice_file(source: TableSource, survey: Survey) -> Source | None:
    """Recognise one of a language's tables."""
    if not _wants_audio(source) or not _is_table(source, source.path):
        return None
    refuse_split(redact(source.path), source.options.split)
    return source.as_kind(CommonVoice)


def common_voice_folder(source: FileSource, first: Sequence[str], survey: Survey) -> Source | None:
    """Recognise a language's folder, a folder above it, or a pattern of tables."""
    if not _wants_audio(source) or not first:
        return None
    shown, split = redact(source.path), source.options.split
    if source.kind == "pattern":
        if not _is_table(source, join_path(source.home, first[0])):
            return None
        refuse_split(shown, split)
        return source.as_tables(CommonVoice, [path for path, _ in source.listed(survey)])
    # The clips come first in the listing, and may be millions.
    folders = (os.path.split(os.path.dirname(path)) for path in first)
    language = next((above for above, name in folders if name == _CLIPS), None)
    if language is None:
        return None
    paths = {name: os.path.join(language, f"{name}.tsv") for name in (*_SPLITS, split) if name}
    tables = {
        name: path
        for name, path in paths.items()
        if _is_table(source, join_path(source.home, path))
    }
    if not tables:
        return None
    table = tables[choose_split(shown, tables, split, survey)]
    if language:
        alike = "*/" * table.count("/") + base_name(table)
        others = (path for path, _ in list_matches(source.home, alike, Survey()) if path != table)
        if other := next(others, None):
            raise SourceError(
                f"{shown} has several languages, such as {language} and {os.path.dirname(other)}.\n"
                f"Give the folder of one, or all as the pattern '{join_path(shown, alike)}'."
            )
    return source.as_tables(CommonVoice, [table])


def _wants_audio(source: Source) -> bool:
    """`--columns audio=` says that the table is a manifest of the user's own."""
    roles = (role.name for role in source.schema.roles)
    return "audio" in roles and "audio" not in dict(source.options.columns)


def _is_table(source: Source, path: str) -> bool:
    if not base_name(path).endswith(".tsv"):
        return False
    if not (exists(path) if is_url(path) else os.path.isfile(path)):  # A pipe is read only once.
        return False
    header = next(read_lines(path, source.options.encoding, source.options.limits), None)
    return header is not None and _COLUMNS.issubset(header.text.split("\t"))


def _has_clips(table: str) -> bool:
    # A web server has no folders to ask for.
    return is_web(table) or is_folder(join_path(parent_path(table) or ".", _CLIPS))


def _clip(folder: str, name: str) -> str:
    if not name or "/" in name:
        return name
    return os.path.join(folder, name if "." in name else f"{name}.mp3")  # Early releases omit it.
