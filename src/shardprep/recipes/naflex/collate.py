"""The reading half: stored patches to padded batches."""

import json
import operator
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray

from shardprep.errors import OptionError
from shardprep.interface import Collator, Facts, Members, Sample, StoredSamples
from shardprep.interface.buffers import BufferPool
from shardprep.interface.consistency import blames_data, require
from shardprep.interface.options import one_of, some_of
from shardprep.media.image_recipe import per_channel
from shardprep.media.pixels import Normalizer
from shardprep.recipes.naflex.recipe import Naflex

Layout = Literal["default", "siglip2"]
Batch = dict[str, Any]

_MOST_PADDED_VALUES = 1 << 27
_KEYS = {
    "default": ("patches", "attention_mask", np.float32),
    "siglip2": ("pixel_values", "pixel_attention_mask", np.int32),
}


class NaflexCollator(Collator):
    """Pads patches with zeros.

    Args:
        normalize: False leaves the patches uint8, for `normalize` to finish on the device.
        layout: "siglip2" gives the arguments of Hugging Face's `Siglip2VisionModel` and no more,
            padded to `max_patches`.
        extras: Further keys for the batch: "scores" and "metadata".
    """

    def __init__(
        self,
        recipe: Naflex,
        facts: Facts,
        *,
        normalize: bool = True,
        layout: Layout = "default",
        extras: Sequence[str] = (),
    ) -> None:
        one_of("layout", layout, get_args(Layout))
        self._extras = some_of("extras", extras, ["scores", "metadata"])
        if "scores" in self._extras and not facts.get("scores"):
            raise OptionError('extras asks for "scores", but this dataset has none.')
        if layout == "siglip2" and recipe.max_patches * recipe.patch_values > _MOST_PADDED_VALUES:
            raise OptionError(
                f'layout="siglip2" would pad every image to {recipe.max_patches:,} patches.\n'
                "Use the default layout, which pads to the longest of a batch."
            )
        self._recipe = recipe
        self._layout = layout
        self._stored_scores = bool(facts.get("scores"))
        self._stored_metadata = bool(facts.get("metadata"))
        self._mean, self._std = per_channel("mean", recipe.mean), per_channel("std", recipe.std)
        self._to_floats = (
            Normalizer(self._mean, self._std, recipe.patch_values) if normalize else None
        )
        self._pool = BufferPool()

    @blames_data
    def sample(self, members: Members, slot: int) -> Sample:
        patches, fields = members["patches"], members["json"]
        rows, columns = map(operator.index, fields["grid"])
        fits = patches.shape == (rows * columns, self._recipe.patch_values)
        require(fits and min(rows, columns) > 0, "its patches do not fill its grid")
        require(patches.dtype == np.uint8, "its patches are not bytes")
        if self._to_floats:
            patches = np.empty(patches.shape, np.float32)
            self._to_floats(members["patches"], patches)
        sample = {"patches": torch.from_numpy(patches), "grid": (rows, columns)}
        if "score" in fields:
            sample["score"] = float(fields["score"])
        if "metadata" in fields:
            sample["metadata"] = json.loads(fields["metadata"])
        return sample

    def __call__(self, samples: Sequence[Sample]) -> Batch:
        stored = ["score"] if self._stored_scores and self._wants_scores else []
        stored += ["metadata"] if self._stored_metadata and "metadata" in self._extras else []
        self.require_fields(samples, ["patches", "grid"], unless_inference=stored)
        scores = [sample["score"] for sample in samples if "score" in sample]
        if not samples or 0 < len(scores) < len(samples):
            raise OptionError("a batch needs samples, of which all or none have a score.")
        arrays = [sample["patches"].numpy() for sample in samples]
        if any(array.dtype != arrays[0].dtype for array in arrays):
            raise OptionError(
                "a batch cannot mix samples that are normalised with ones that are not."
            )
        lengths = list(map(len, arrays))
        padded = self._padded(lengths, arrays[0].dtype)
        for row, array in enumerate(arrays):
            padded[row, : len(array)] = array
        batch = self._batch(padded, lengths, np.array([sample["grid"] for sample in samples]))
        if scores and self._wants_scores:
            batch["scores"] = torch.tensor(scores, dtype=torch.float32)
        if "metadata" in self._extras:
            batch["metadata"] = [sample.get("metadata", {}) for sample in samples]
        return batch

    @blames_data
    def assemble(self, stored: StoredSamples) -> Batch:
        grids = stored.column("grid")
        lengths = [int(rows) * int(columns) for rows, columns in grids.tolist()]
        values = self._recipe.patch_values
        stored.expect_sizes("patches", [length * values for length in lengths])
        to_floats = self._to_floats
        padded = self._padded(lengths, np.float32 if to_floats else np.uint8)
        if not to_floats:
            stored.read_into("patches", padded)
        elif not stored.read_converted("patches", padded, to_floats.conversion):
            # One image at a time, so that the bytes are still in the cache when they are cast.
            scratch = self._pool.empty((1, *padded.shape[1:]), np.uint8)
            pairs = [(scratch[0, :n], padded[row, :n]) for row, n in enumerate(lengths)]
            stored.read_into("patches", scratch, lambda row: to_floats(*pairs[row]))
        batch = self._batch(padded, lengths, grids)
        if self._stored_scores and self._wants_scores:
            batch["scores"] = torch.from_numpy(stored.column("score").astype(np.float32))
        if "metadata" in self._extras:
            fields = stored.fields()
            batch["metadata"] = [json.loads(field.get("metadata", "{}")) for field in fields]
        return batch

    def normalize(self, batch: Batch) -> Batch:
        patches_key, mask_key, _ = _KEYS[self._layout]
        pixels = batch[patches_key]
        if pixels.dtype != torch.uint8:
            return batch
        values = pixels.to(torch.float32)
        mean, std = (
            values.new_tensor(channels).repeat(self._recipe.patch_size**2)
            for channels in (self._mean, self._std)
        )
        values.div_(255).sub_(mean).div_(std).masked_fill_(batch[mask_key][..., None] == 0, 0)
        return {**batch, patches_key: values}

    @property
    def _wants_scores(self) -> bool:
        return self._layout == "default" or "scores" in self._extras

    def _padded(self, lengths: list[int], dtype: Any) -> NDArray[Any]:
        """A batch's patches, of which only the padding is filled in."""
        width = self._recipe.max_patches if self._layout == "siglip2" else max(lengths)
        padded = self._pool.empty((len(lengths), width, self._recipe.patch_values), dtype)
        for row, length in enumerate(lengths):
            if length < width:
                padded[row, length:] = 0
        return padded

    def _batch(self, padded: NDArray[Any], lengths: list[int], grids: NDArray[Any]) -> Batch:
        patches_key, mask_key, mask_type = _KEYS[self._layout]
        mask = np.arange(padded.shape[1]) < np.array(lengths)[:, None]
        return {
            patches_key: torch.from_numpy(padded),
            mask_key: torch.from_numpy(mask.astype(mask_type)),
            "spatial_shapes": torch.from_numpy(grids.astype(np.int64)),
        }
