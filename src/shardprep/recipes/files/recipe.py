"""What a user writes for a recipe of files, and what they may leave out."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import Field, field
from typing import Any, ClassVar, Self, dataclass_transform

from shardprep.interface import Collator, Encoder, Facts, Input, Recipe, Sample, Survey
from shardprep.interface.definition import option_fields


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field, Field))
class FileRecipe(Recipe):
    """Subclass it with a `name`, `suffixes`, options as annotated fields, and `encode`."""

    suffixes: ClassVar[str | Sequence[str]]
    """How the names of the inputs end, in any case. The empty string takes every file."""

    @abstractmethod
    def encode(self, data: bytes, path: str) -> Sample | Iterable[Sample]:
        """A file's sample, or several, as dicts of NumPy arrays and JSON values.

        `path` is relative to the source, and may be left out. Raise BadInputError to reject a file.
        """

    def collate(self, samples: Sequence[Sample]) -> Any:
        """Stack tensors, padded with zeros along their first axis, and list other values.

        Every tensor NAME that has an axis comes with NAME_lengths, whether it was padded or not.
        """
        from shardprep.recipes.files.collate import collate_samples

        return collate_samples(samples)

    def length_of(self, sample: Sample) -> int:
        """What `max_batch_length` counts of a sample from `encode`: its first array's rows."""
        return next((len(value) for value in sample.values() if getattr(value, "ndim", 0)), 1)

    def weight_of(self, size: int) -> int:
        """About how many bytes a file of this size will take in a shard. Shards are cut by it."""
        return size

    def scan(self, source: str, survey: Survey) -> Iterator[Input]:
        from shardprep.recipes.files.encode import scan

        return scan(self, source, survey)

    def encoder(self, source: str, survey: Survey) -> Encoder:
        from shardprep.recipes.files.encode import FileEncoder

        return FileEncoder(self, source, survey.facts)

    def collator(self) -> Callable[..., Collator]:
        from shardprep.recipes.files.collate import FileCollator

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
