"""The reading half: stored samples to tensors, and by default to padded batches."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from shardprep.errors import OptionError
from shardprep.interface import Collator, Facts, Members, Sample, StoredSamples
from shardprep.interface.buffers import BufferPool
from shardprep.interface.consistency import blames_data, require
from shardprep.recipes.files.recipe import FileRecipe
from shardprep.recipes.files.samples import FORM, ID, VALUES, Form

Batch = dict[str, Any]

_NUMBER_TYPE = re.compile(r"bool|u?int(?:8|16|32|64)|float(?:16|32|64)|complex(?:64|128)")


class FileCollator(Collator):
    def __init__(self, recipe: FileRecipe, facts: Facts) -> None:
        self._recipe = recipe
        self._form: Form = facts[FORM]
        for kind in filter(None, self._form.values()):
            require(_NUMBER_TYPE.fullmatch(kind[0]), f"{kind[0]!r} is not a type of numbers")
        self._pool = BufferPool()

    def names(self) -> tuple[str, ...]:
        return tuple(self._form)

    @blames_data
    def sample(self, members: Members, slot: int) -> Sample:
        values = members["json"][VALUES]
        return {
            key: torch.from_numpy(members[key]) if kind else values[key]
            for key, kind in self._form.items()
        }

    def __call__(self, samples: Sequence[Sample]) -> Any:
        # The default passes on what it gets, but a user's `collate` might make up what is missing.
        if not (self._recipe.collates_by_default and all(each.keys() - {ID} for each in samples)):
            self.require_fields(samples, self._form)
        # Only `dataset[i]` has the id, and `collate` must see the same under every loader.
        bare = [{key: value for key, value in each.items() if key != ID} for each in samples]
        return self._recipe.collate(bare)

    def assemble(self, stored: StoredSamples) -> Any:
        if not self._recipe.collates_by_default:
            return super().assemble(stored)
        return self._assemble(stored)

    @blames_data
    def _assemble(self, stored: StoredSamples) -> Batch:
        fields = [] if all(self._form.values()) else stored.fields()
        batch: Batch = {}
        for key, kind in self._form.items():
            if kind:
                batch.update(self._read(stored, key, kind[0]))
            else:
                batch[key] = [each[VALUES][key] for each in fields]
        return batch

    def _read(self, stored: StoredSamples, key: str, dtype: str) -> Batch:
        shapes = stored.column(f"shape.{key}")[:, 1:].tolist()
        item_size = np.dtype(dtype).itemsize
        stored.expect_sizes(key, [item_size * math.prod(map(int, shape)) for shape in shapes])
        padded = self._pool.empty(_padded_shape(key, shapes), dtype)
        lengths = [shape[0] for shape in shapes if shape]
        for row, length in enumerate(lengths):
            if length < padded.shape[1]:
                padded[row, length:] = 0
        stored.read_into(key, padded)
        return _entries(key, torch.from_numpy(padded), lengths)


def collate_samples(samples: Sequence[Sample]) -> Batch:
    if not samples or any(each.keys() != samples[0].keys() for each in samples):
        raise OptionError("a batch needs samples, which all have the same keys.")
    batch: Batch = {}
    for key in samples[0]:
        values = [each[key] for each in samples]
        tensors = all(isinstance(value, torch.Tensor) for value in values)
        batch.update(_stacked(key, values) if tensors else {key: values})
    return batch


def _stacked(key: str, tensors: list[torch.Tensor]) -> Batch:
    if any(each.dtype != tensors[0].dtype for each in tensors):
        raise OptionError(f"{key!r} has several dtypes in one batch.\nGive it one.")
    padded = tensors[0].new_zeros(_padded_shape(key, [list(each.shape) for each in tensors]))
    for row, tensor in enumerate(tensors):
        place = padded[row, : len(tensor)] if tensor.ndim else padded[row]
        place.copy_(tensor)
    return _entries(key, padded, [len(each) for each in tensors if each.ndim])


def _padded_shape(key: str, shapes: list[list[int]]) -> tuple[int, ...]:
    first = shapes[0]
    for shape in shapes:
        if len(shape) != len(first) or shape[1:] != first[1:]:
            raise OptionError(
                f"{key!r} has the shapes {tuple(first)} and {tuple(shape)} in one batch, and only "
                "the first axis is padded.\nGive the recipe a method collate(self, samples)."
            )
    return (len(shapes), *max(shapes))


def _entries(key: str, padded: torch.Tensor, lengths: list[int]) -> Batch:
    if not lengths:
        return {key: padded}
    return {key: padded, f"{key}_lengths": torch.from_numpy(np.array(lengths, np.int64))}
