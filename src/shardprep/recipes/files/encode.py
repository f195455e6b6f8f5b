"""The writing half: files to the user's `encode`, and its samples to records."""

import inspect
import math
import pickle
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property

from shardprep.errors import BadInputError, JobError, OptionError, ShardprepError, SourceError
from shardprep.interface import Facts, Input, Record, Sample, Survey
from shardprep.interface.options import whole_number
from shardprep.interface.packing import pack_for_workers
from shardprep.media.folders import scan_folder
from shardprep.media.guarded import Guarded
from shardprep.media.image_sources import ImageSource, is_folder
from shardprep.media.input_files import InputFiles
from shardprep.recipes.files import samples
from shardprep.recipes.files.recipe import FileRecipe
from shardprep.recipes.files.samples import FORM, VALUES, Form, SampleError
from shardprep.storage import redact

_RECORD_OVERHEAD = 2048


def scan(recipe: FileRecipe, source: str, survey: Survey) -> Iterator[Input]:
    """This also encodes the first good file, so that all workers hold samples to one form."""
    suffixes = _suffixes(recipe)
    if not is_folder(source):
        raise SourceError(f"{redact(source)} is one file.\nGive a folder.")
    found = scan_folder(source, lambda path: path.lower().endswith(suffixes), 0, survey)
    with Guarded(_Trial(recipe, source), survey) as form_in:
        for item in found:
            if item.problem is None:
                if FORM not in survey.facts:
                    with suppress(BadInputError):  # A worker rejects it.
                        survey.facts[FORM] = form_in(item.source, item)
                weight = max(0, math.ceil(recipe.weight_of(item.files[0].size)))
                item = item._replace(weight=weight + _RECORD_OVERHEAD)
            yield item


class _Trial:
    """It travels as code, since a recipe may come from a script or a notebook."""

    def __init__(self, recipe: FileRecipe, source: str) -> None:
        self._packed, self._source = pack_for_workers(recipe, recipe), source

    @cached_property
    def _encoder(self) -> "FileEncoder":
        return FileEncoder(pickle.loads(self._packed), self._source, {})

    def __call__(self, item: Input) -> Form:
        return self._encoder.form_in(item)


def _suffixes(recipe: FileRecipe) -> tuple[str, ...]:
    given = getattr(recipe, "suffixes", None)
    listed = list(given) if isinstance(given, list | tuple | set | frozenset) else [given]
    if not listed or not all(isinstance(each, str) and "*" not in each for each in listed):
        raise OptionError(
            f"{type(recipe).__name__} must say how the names of its inputs end.\n"
            "Write in the class, for example: suffixes = ('.txt', '.md')"
        )
    return tuple(str(each).lower() for each in listed)


class FileEncoder:
    def __init__(self, recipe: FileRecipe, source: str, facts: Facts) -> None:
        self._recipe = recipe
        self._files = InputFiles(ImageSource("folder", source, source), kind="any")
        self._form: Form = facts.get(FORM, {})
        self._takes_path = len(inspect.signature(recipe.encode).parameters) > 1

    def prefetch(self, inputs: Sequence[Input]) -> None:
        self._files.prefetch(inputs)

    def __call__(self, item: Input) -> list[Record]:
        """All of a file's samples or none, or an append that retries it would repeat their ids."""
        with self._blaming(item):
            return [self._record(*each) for each in self._samples(item)]

    def form_in(self, item: Input) -> Form:
        """The form of a file's first sample."""
        with self._blaming(item):
            forms = [samples.form_of(sample) for _, sample in self._samples(item)]
            if self._recipe.collates_by_default:
                samples.check_room_for_lengths(forms[0])
            return forms[0]

    def _samples(self, item: Input) -> Iterator[tuple[str, Sample]]:
        arguments = (self._files.read(item), item.id)
        result = self._recipe.encode(*arguments[: 1 + self._takes_path])  # type: ignore[arg-type]
        if isinstance(result, Mapping) or not isinstance(result, Iterator | list | tuple):
            yield item.id, samples.checked(result)
            return
        number = -1
        for number, sample in enumerate(result):
            yield f"{item.id}#{number}", samples.checked(sample)
        if number < 0:
            raise BadInputError("it gave no sample")

    def _record(self, sample_id: str, sample: Sample) -> Record:
        samples.check_alike(samples.form_of(sample), self._form)
        sample = {key: sample[key] for key in self._form}
        arrays = {key: value for key, value in sample.items() if self._form[key]}
        values = {key: value for key, value in sample.items() if key not in arrays}
        shapes = {f"shape.{key}": [(each.ndim, *each.shape)] for key, each in arrays.items()}
        length = whole_number("the result of length_of", self._recipe.length_of(sample), 0)
        return Record([sample_id], arrays, {VALUES: values}, {"length": [length], **shapes})

    @contextmanager
    def _blaming(self, item: Input) -> Iterator[None]:
        """The same messages whether a mistake shows in the scan or in a worker."""
        place = f"{item.source}: {type(self._recipe).__name__}"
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
