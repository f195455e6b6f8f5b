"""`shardprep.RowRecipe`: the base of a user's own recipe that makes samples of each row."""

from __future__ import annotations

import itertools
import json
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import Field, dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, dataclass_transform

from shardprep.codecs.image.formats import wanted_by_name
from shardprep.errors import OptionError, SourceError
from shardprep.interface import Encoder, Input, InputRun, Sample, Survey
from shardprep.interface.records import note_source_version
from shardprep.recipes.base import MediaRecipe
from shardprep.recipes.own.base import OwnRecipe, SampleEncoder, files_ending_in, plan_rows
from shardprep.recipes.own.forms import FORM, Form
from shardprep.sources.model import FileKind, Role, Row, Schema, Source
from shardprep.storage import redact

if TYPE_CHECKING:
    from shardprep.sources.reading import OpenRow

_FILE_NAME = "file_name"
"""Where `datasets` looks for the name of an image or an audio file."""
_PLANNED = "row"
"""The plan keeps a row's values under this key, so that a column may have any name."""
_SIDECAR_COLUMNS = {"txt": "text", "cls": "label"}
_ROWS_SEARCHED_FOR_A_FILE = 1000


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field, Field))
@dataclass(frozen=True, kw_only=True)
class RowRecipe(OwnRecipe, MediaRecipe):
    """Subclass it with a `name`, options as annotated fields, and `encode`."""

    source_help = "Tables, a folder or archive of files, or a corpus as it is published."

    media: ClassVar[str | Sequence[str] | None] = None
    """The columns that hold or name files. By default the table's first rows tell."""
    suffixes: ClassVar[str | Sequence[str] | None] = None
    """How the names of files end, in any case. By default they are images and audio."""

    @abstractmethod
    def encode(self, row: dict[str, Any]) -> Sample | Iterable[Sample]:
        """Return a row's sample, or yield several, as dicts of NumPy arrays and JSON values.

        The row has its `id` and its columns, with bytes for each file. Raise BadInputError to
        reject it.
        """

    def schema(self) -> Schema:
        return _schema(self, _declared_media(self) or ())

    def scan(self, source: str, survey: Survey) -> Iterator[Input | InputRun]:
        """Find the media columns, list the rows, and encode the first good one for its form."""
        from shardprep.sources.detect import recognize

        note_source_version(survey)
        # A published layout needs a column in which to put each row's file.
        found = recognize(self.open_source(source, _schema(self, (_FILE_NAME,))), survey)
        media = _find_media(self, found)
        rows = replace(found, schema=_schema(self, media.columns)).rows(survey)
        by_name = media.columns == (_FILE_NAME,)
        first = list(itertools.islice(rows, _ROWS_SEARCHED_FOR_A_FILE if by_name else 1))
        if not first and media.are_loose and self.suffixes is None:
            raise SourceError(
                f"{redact(source)} holds no image, audio file or table.\n"
                f"Say in {type(self).__name__} how the names of its files end, as in: "
                "suffixes = ('.txt', '.md')"
            )
        if by_name:
            paths = (row.blobs[0].stamp.path for row in first if row.blobs and not row.run)
            media = media._replace(key=next(map(partial(_key_for, self), paths), None))
        survey.for_workers = media
        sized = map(_with_size, itertools.chain(first, rows))
        yield from plan_rows(self, sized, partial(_open_encoder, self, source, media), survey)

    def encoder(self, source: str, survey: Survey) -> Encoder:
        return _open_encoder(self, source, survey.for_workers, survey.facts.get(FORM, {}))


class _Media(NamedTuple):
    """Where a source's rows have their files. Each job finds out, as an appended one may differ."""

    columns: tuple[str, ...] = ()
    are_loose: bool = False
    """Whether each row is a file of a folder or an archive."""
    in_layout: bool = False
    """Whether a published layout gives the one column, which no table has by that name."""
    key: str | None = None
    """The further key of a row's one file, if its table is like a folder's metadata."""


def _declared_media(recipe: RowRecipe) -> tuple[str, ...] | None:
    given: Any = recipe.media
    if given is None:
        return None
    names = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(name, str) and name not in ("", "id") for name in names):
        raise OptionError(
            f"{type(recipe).__name__}.media must name columns, other than id; not {given!r}.\n"
            "Write in the class, for example: media = ('image', 'mask')"
        )
    return tuple(dict.fromkeys(names))


def _schema(recipe: RowRecipe, media: tuple[str, ...]) -> Schema:
    kind = FileKind("image or audio file", lambda name: _key_by_name(name) != "file")
    # Published layouts are recognised for the roles that they fill. Any other role is a new name.
    roles = dict.fromkeys(["id", "image", "audio", "text", *dict(recipe._columns), *media])
    return Schema(
        kind if recipe.suffixes is None else files_ending_in(recipe),
        media,
        tuple(Role(name, name) for name in roles),
        nested=media,
        sidecars=True,
        roles_in_sidecars=True,
        whole_rows=True,
    )


def _find_media(recipe: RowRecipe, source: Source) -> _Media:
    from shardprep.sources.layouts.metadata import MetadataFolder
    from shardprep.sources.manifests import TableSource

    declared = _declared_media(recipe)
    if not isinstance(source, TableSource):
        if "id" in itertools.chain(*recipe._columns):
            raise OptionError(
                f"{redact(source.path)} has no table, so a file's id is its path.\n"
                "Leave id out of --columns."
            )
        return _Media(are_loose=True)
    if type(source) not in (TableSource, MetadataFolder):
        return _Media((_FILE_NAME,), in_layout=True)
    if declared is None:
        where = source.path, source.home, source.root
        tables = TableSource(
            source.kind, *where, _schema(recipe, ()), source.options, source.tables
        )
        declared = tables.media_columns()
    return _Media(declared or ((_FILE_NAME,) if type(source) is MetadataFolder else ()))


def _key_by_name(path: str) -> str:
    from shardprep.codecs.audio import is_audio_file

    if wanted_by_name(path, pdfs=False):
        return "image"
    return "audio" if is_audio_file(path) else "file"


def _key_for(recipe: RowRecipe, path: str) -> str:
    """Return the key of a file that no table's column holds."""
    declared = _declared_media(recipe) or ()
    return declared[0] if len(declared) == 1 else _key_by_name(path)


def _with_size(row: Row) -> tuple[Row, int]:
    """Return the row as it is planned, and about how many bytes it has."""
    if row.run:
        return row, row.blobs[0].stamp.size
    blobs = (*row.blobs, *(row.sidecars or {}).values())
    size = sum(blob.stamp.size for blob in blobs) + len(json.dumps(row.values))
    return row._replace(values={_PLANNED: row.values or {}}), size


def _open_encoder(recipe: RowRecipe, source: str, media: _Media, form: Form) -> SampleEncoder:
    def encode(row: OpenRow) -> object:
        given = _loose_row(recipe, row) if media.are_loose else _table_row(media, row)
        return recipe.encode(given)

    opened = recipe.open_source(source, _schema(recipe, media.columns))
    return SampleEncoder(recipe, opened, encode, form, "row")


def _table_row(media: _Media, row: OpenRow) -> dict[str, Any]:
    # A copy, as `encode` may change what it gets, and the scan goes on to plan these values.
    values = row.values if row.unplanned else json.loads(json.dumps(row.values[_PLANNED]))
    for name in media.columns:
        if isinstance(at := values[name], list):
            values[name] = list(map(row.read, at))
        elif at is not None:
            values[name] = row.read(at)
    if media.key and row.blobs:
        files = values.pop(_FILE_NAME) if media.in_layout else values[_FILE_NAME]
        values = {"path": row.blobs[0].stamp.path} | _joined({media.key: files}, values)
    return {"id": row.id, **values}


def _loose_row(recipe: RowRecipe, row: OpenRow) -> dict[str, Any]:
    path, sidecars = row.blobs[0].stamp.path, row.sidecars() or {}
    described = sidecars.get("json", {})
    columns = _joined(
        {name: sidecars[kind] for kind, name in _SIDECAR_COLUMNS.items() if kind in sidecars},
        described if isinstance(described, dict) else {"json": described},
    )
    own = {"id": row.id, _key_for(recipe, path): row.read(), "path": path}
    given = _joined(own | row.values[_PLANNED], columns)
    return _joined({new: given.pop(old) for new, old in recipe._columns if old in given}, given)


def _joined(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """Join two sets of columns. Of two with one name, the second's becomes NAME_original."""
    return {**first, **{f"{k}_original" if k in first else k: v for k, v in second.items()}}
