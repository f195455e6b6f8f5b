"""`shardprep.FileRecipe`: the base of a user's own recipe that makes samples of each file."""

import inspect
import math
import pickle
import traceback
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import Field, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform

from shardprep.errors import BadInputError, JobError, OptionError, ShardprepError, SourceError
from shardprep.fields.base import FieldCollator, make_record
from shardprep.interface import (
    Collator,
    Encoder,
    Facts,
    Input,
    Recipe,
    Record,
    Sample,
    StoredSamples,
    Survey,
)
from shardprep.interface.limits import USUAL, Limits
from shardprep.interface.options import parse_size, whole_number
from shardprep.interface.recipe import option_fields, pack_for_workers
from shardprep.isolation import Guarded
from shardprep.recipes.files import forms
from shardprep.recipes.files.forms import FORM, ID, VALUES, Form, SampleError
from shardprep.sources.model import FileKind, Schema, Source, SourceOptions
from shardprep.storage import redact

if TYPE_CHECKING:
    from shardprep.sources.reading import OpenRow

_RECORD_OVERHEAD = 2048


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field, Field))
class FileRecipe(Recipe):
    """Subclass it with a `name`, `suffixes`, options as annotated fields, and `encode`."""

    takes_patterns: ClassVar[bool] = True
    suffixes: ClassVar[str | Sequence[str]]
    """How the names of the inputs end, in any case. The empty string takes every file."""

    @abstractmethod
    def encode(self, data: bytes, path: str) -> Sample | Iterable[Sample]:
        """Return a file's sample, or yield several, as dicts of NumPy arrays and JSON values.

        `path` is relative to the source, and may be left out. Raise BadInputError to reject a file.
        """

    def collate(self, samples: Sequence[Sample]) -> Any:
        """Stack tensors, padded with zeros along their first axis, and list other values.

        Every tensor NAME that has an axis comes with NAME_lengths, whether it was padded or not.
        """
        return forms.collate_samples(samples)

    def length_of(self, sample: Sample) -> int:
        """Return what `max_batch_length` counts of a sample: by default its first array's rows."""
        return next((len(value) for value in sample.values() if getattr(value, "ndim", 0)), 1)

    def weight_of(self, size: int) -> int:
        """Return about how many bytes a file of this size will take. Shards are cut by that."""
        return size

    def scan(self, source: str, survey: Survey) -> Iterator[Input]:
        """List the files, and encode the first good one, whose form all samples must have."""
        opened = _open_source(self, source)
        if opened.kind == "manifest" or (opened.kind == "archive" and _takes(opened, source)):
            raise SourceError(f"{redact(source)} is one file.\nGive a folder.")
        with Guarded(_FormFinder(self, source), survey) as form_in:
            for row in opened.rows(survey):
                item = row.as_input(0)
                if item.problem is None:
                    if FORM not in survey.facts:
                        with suppress(BadInputError):  # A worker rejects it.
                            survey.facts[FORM] = form_in(item.source, item)
                    weight = max(0, math.ceil(self.weight_of(item.files[0].size)))
                    item = item._replace(weight=weight + _RECORD_OVERHEAD)
                yield item

    def encoder(self, source: str, survey: Survey) -> Encoder:
        from shardprep.sources.reading import RowEncoder

        return RowEncoder(
            _open_source(self, source), _FileEncoder(self, survey.facts.get(FORM, {}))
        )

    def collator(self) -> Callable[..., Collator]:
        return FileCollator

    @classmethod
    def restore(cls, options: Mapping[str, Any], facts: Facts) -> Self:
        restored = dict(options)
        for option in option_fields(cls):
            if isinstance(option.default, tuple) and isinstance(options.get(option.name), list):
                restored[option.name] = tuple(options[option.name])
        return cls(**restored)

    @property
    def collates_by_default(self) -> bool:
        return type(self).collate is FileRecipe.collate


def _open_source(recipe: FileRecipe, path: str) -> Source:
    from shardprep.sources.detect import open_source

    given = getattr(recipe, "suffixes", None)
    listed = list(given) if isinstance(given, list | tuple | set | frozenset) else [given]
    if not listed or not all(isinstance(each, str) and "*" not in each for each in listed):
        raise OptionError(
            f"{type(recipe).__name__} must say how the names of its inputs end.\n"
            "Write in the class, for example: suffixes = ('.txt', '.md')"
        )
    suffixes = tuple(str(each).lower() for each in listed)
    kind = FileKind("file", lambda name: f"/{name}".lower().endswith(suffixes))
    largest = getattr(recipe, "max_member_size", None) or USUAL.max_member_size
    options = SourceOptions(limits=Limits(max_member_size=parse_size("max_member_size", largest)))
    return open_source(path, Schema(kind, archives_beside_files=False), options)


def _takes(source: Source, name: str) -> bool:
    """Return whether a file of this name is an input itself, and not just any file."""
    wanted = source.schema.files.by_name
    return bool(wanted(name) and not wanted(""))


class _FormFinder:
    """Gives the form of a file's first sample. It travels as code, as a notebook's recipe must."""

    def __init__(self, recipe: FileRecipe, source: str) -> None:
        self._packed, self._source = pack_for_workers(recipe, recipe), source

    @cached_property
    def _recipe(self) -> FileRecipe:
        recipe: FileRecipe = pickle.loads(self._packed)
        return recipe

    def __call__(self, item: Input) -> Form:
        from shardprep.sources.reading import RowEncoder

        encoder = _FileEncoder(self._recipe, {})
        row = RowEncoder(_open_source(self._recipe, self._source), encoder).open(item)
        return encoder.form_in(row)


class _FileEncoder:
    """Gives a file to the user's `encode`, and turns its samples into records."""

    def __init__(self, recipe: FileRecipe, form: Form) -> None:
        self._recipe = recipe
        self._form, self._fields = form, forms.fields_of(form)
        self._takes_path = len(inspect.signature(recipe.encode).parameters) > 1

    def __call__(self, row: "OpenRow") -> list[Record]:
        """Return all of a file's samples or none, as an append that retries it would repeat ids."""
        with self._blaming(row):
            return [self._record(*each) for each in self._samples(row)]

    def form_in(self, row: "OpenRow") -> Form:
        with self._blaming(row):
            first, *_ = [forms.form_of(sample) for _, sample in self._samples(row)]
            if self._recipe.collates_by_default:
                forms.check_room_for_lengths(first)
            return first

    def _samples(self, row: "OpenRow") -> Iterator[tuple[str, Sample]]:
        arguments = (row.read(), row.id)
        result = self._recipe.encode(*arguments[: 1 + self._takes_path])  # type: ignore[arg-type]
        if isinstance(result, Mapping) or not isinstance(result, Iterator | list | tuple):
            yield row.id, forms.checked(result)
            return
        number = -1
        for number, sample in enumerate(result):
            yield f"{row.id}#{number}", forms.checked(sample)
        if number < 0:
            raise BadInputError("it gave no sample")

    def _record(self, sample_id: str, sample: Sample) -> Record:
        forms.check_alike(forms.form_of(sample), self._form)
        sample = {key: sample[key] for key in self._form}
        length = whole_number("the result of length_of", self._recipe.length_of(sample), 0)
        record = make_record(sample_id, self._fields, sample)
        fields, columns = {VALUES: {}, **record.fields}, {"length": [length], **record.columns}
        return Record(record.ids, record.arrays, fields, columns)

    @contextmanager
    def _blaming(self, row: "OpenRow") -> Iterator[None]:
        """Give the same messages whether a mistake shows in the scan or in a worker."""
        place = f"{row.where}: {type(self._recipe).__name__}"
        try:
            yield
        except SampleError as error:
            raise JobError(f"{place}.encode {error}") from None
        except (ShardprepError, MemoryError):
            raise
        except Exception as error:
            fault = JobError(
                f"{place} failed with {type(error).__name__}: {error}\n"
                "If the file is to blame, raise shardprep.BadInputError to reject it."
            )
            fault.add_note("".join(traceback.format_exception(error)))  # A note crosses a pipe.
            raise fault from None


class FileCollator(FieldCollator):
    """Reads batches straight from storage, unless the recipe has a `collate` of its own."""

    def __init__(self, recipe: FileRecipe, facts: Facts) -> None:
        self._recipe = recipe
        self._form: Form = facts[FORM]
        super().__init__(forms.fields_of(self._form))

    def names(self) -> tuple[str, ...]:
        return tuple(self._form)

    def __call__(self, samples: Sequence[Sample]) -> Any:
        # The default passes on what it gets, but a user's `collate` might make up what is missing.
        if not (self._recipe.collates_by_default and all(each.keys() - {ID} for each in samples)):
            self.require_fields(samples, self._form)
        # Only `dataset[i]` has the id, and `collate` must see the same under every loader.
        bare = [{key: value for key, value in each.items() if key != ID} for each in samples]
        return self._recipe.collate(bare)

    def assemble(self, stored: StoredSamples) -> Any:
        if self._recipe.collates_by_default:
            return super().assemble(stored)
        return Collator.assemble(self, stored)
