"""`shardprep.FileRecipe`: the base of a user's own recipe that makes samples of each file."""

import inspect
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import Field, field
from functools import partial
from typing import TYPE_CHECKING, ClassVar, cast, dataclass_transform

from shardprep.errors import SourceError
from shardprep.interface import Encoder, Input, Sample, Survey
from shardprep.interface.limits import USUAL, Limits
from shardprep.interface.options import parse_size
from shardprep.recipes.own.base import OwnRecipe, SampleEncoder, files_ending_in, plan_rows
from shardprep.recipes.own.forms import FORM, Form
from shardprep.sources.model import Schema, Source, SourceOptions
from shardprep.storage import redact

if TYPE_CHECKING:
    from shardprep.sources.reading import OpenRow


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field, Field))
class FileRecipe(OwnRecipe):
    """Subclass it with a `name`, `suffixes`, options as annotated fields, and `encode`."""

    suffixes: ClassVar[str | Sequence[str]]
    """How the names of the inputs end, in any case. The empty string takes every file."""

    @abstractmethod
    def encode(self, data: bytes, path: str) -> Sample | Iterable[Sample]:
        """Return a file's sample, or yield several, as dicts of NumPy arrays and JSON values.

        `path` is relative to the source, and may be left out. Raise BadInputError to reject a file.
        """

    def scan(self, source: str, survey: Survey) -> Iterator[Input]:
        """List the files, and encode the first good one, whose form all samples must have."""
        opened = _open_source(self, source)
        if opened.kind == "manifest" or (opened.kind == "archive" and _takes(opened, source)):
            raise SourceError(f"{redact(source)} is one file.\nGive a folder.")
        rows = ((row, sum(blob.stamp.size for blob in row.blobs)) for row in opened.rows(survey))
        planned = plan_rows(self, rows, partial(_open_encoder, self, source), survey)
        yield from cast(Iterator[Input], planned)  # Only tables give runs.

    def encoder(self, source: str, survey: Survey) -> Encoder:
        return _open_encoder(self, source, survey.facts.get(FORM, {}))


def _open_source(recipe: FileRecipe, path: str) -> Source:
    from shardprep.sources.detect import open_source

    kind = files_ending_in(recipe)
    largest = getattr(recipe, "max_member_size", None) or USUAL.max_member_size
    options = SourceOptions(limits=Limits(max_member_size=parse_size("max_member_size", largest)))
    return open_source(path, Schema(kind, archives_beside_files=False), options)


def _takes(source: Source, name: str) -> bool:
    """Return whether a file of this name is an input itself, and not just any file."""
    wanted = source.schema.files.by_name
    return bool(wanted(name) and not wanted(""))


def _open_encoder(recipe: FileRecipe, source: str, form: Form) -> SampleEncoder:
    takes_path = len(inspect.signature(recipe.encode).parameters) > 1

    def encode(row: "OpenRow") -> object:
        return recipe.encode(*(row.read(), row.id)[: 1 + takes_path])  # type: ignore[arg-type]

    return SampleEncoder(recipe, _open_source(recipe, source), encode, form, "file")
