"""The reading half: stored tiles and ids to padded batches."""

import json
import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from shardprep.errors import OptionError
from shardprep.interface import Collator, Facts, Members, Sample, StoredSamples
from shardprep.interface.buffers import BufferPool
from shardprep.interface.consistency import blames_data, require
from shardprep.interface.options import one_of, some_of, whole_number
from shardprep.media.image_recipe import per_channel
from shardprep.media.padding import token_dtype
from shardprep.media.pixels import PlaneNormalizer
from shardprep.recipes.docs.recipe import Docs

Batch = dict[str, Any]

IGNORED = -100
# By the name in a batch, where `labels` is taken, the name in a sample.
_EXTRAS = {"text": "text", "manifest_labels": "labels", "metadata": "metadata"}


class DocsCollator(Collator):
    """Pads ids with the pad token, and tiles with zeros.

    Args:
        normalize: False leaves the tiles uint8, for `normalize` to finish on the device.
        padding_side: "left" or "right"; by default the tokenizer's.
        extras: Further keys, each a list: "text", "manifest_labels" and "metadata".
    """

    def __init__(
        self,
        recipe: Docs,
        facts: Facts,
        *,
        normalize: bool = True,
        padding_side: Literal["left", "right"] | None = None,
        extras: Sequence[str] = (),
    ) -> None:
        self._extras = some_of("extras", extras, list(_EXTRAS))
        self._padding_side = padding_side or facts["padding_side"]
        one_of("padding_side", self._padding_side, ["left", "right"])
        self._recipe = recipe
        self._facts = dict(facts)
        for name in ("pad_id", "vocab_size"):
            whole_number(name, facts[name], 0, 2**32)
        assert recipe.mean is not None
        assert recipe.std is not None
        self._mean, self._std = per_channel("mean", recipe.mean), per_channel("std", recipe.std)
        self._to_floats = PlaneNormalizer(self._mean, self._std) if normalize else None
        self._pool = BufferPool()

    @blames_data
    def sample(self, members: Members, slot: int) -> Sample:
        tiles, side = members["pixel_values"], self._recipe.side
        require(tiles.dtype == np.uint8 and tiles.shape[1:] == (3, side, side), "it has no tiles")
        ids = members["input_ids"]
        require(ids.ndim == 1 and ids.dtype.kind in "iuf", "it has no ids")
        if self._to_floats:
            tiles = np.empty(tiles.shape, np.float32)
            self._to_floats(members["pixel_values"], tiles)
        sample = {
            "pixel_values": torch.from_numpy(tiles),
            "input_ids": torch.from_numpy(ids.astype(np.int64)),
            **_row_of(members["json"]),
        }
        if self._recipe.answer:
            sample["answer_start"] = operator.index(members["json"]["answer_start"])
        return sample

    def __call__(self, samples: Sequence[Sample]) -> Batch:
        answer = ["answer_start"] if self._recipe.answer else []
        extras = [_EXTRAS[name] for name in self._extras]
        self.require_fields(samples, ["pixel_values", "input_ids", *answer, *extras])
        arrays = [sample["pixel_values"].numpy() for sample in samples]
        if len({array.dtype for array in arrays}) != 1:
            raise OptionError("a batch needs samples, of which all or none are normalised.")
        counts = list(map(len, arrays))
        tiles = self._padded(counts, arrays[0].dtype)
        for row, array in zip(tiles, arrays, strict=True):
            row[: len(array)] = array
        ids = [sample["input_ids"].numpy() for sample in samples]
        # Without an answer the loss is on the whole text, and the dataset has no such field.
        starts = [sample.get("answer_start", 0) for sample in samples]
        return self._batch(tiles, counts, ids, starts, samples)

    @blames_data
    def assemble(self, stored: StoredSamples) -> Batch:
        counts, to_floats = stored.column("tiles").tolist(), self._to_floats
        lengths, id_type = stored.column("length").tolist(), token_dtype(self._facts["vocab_size"])
        stored.expect_sizes("pixel_values", [3 * self._recipe.side**2 * int(n) for n in counts])
        stored.expect_sizes("input_ids", [id_type.itemsize * int(n) for n in lengths])
        tiles = self._padded(counts, np.float32 if to_floats else np.uint8)
        if not to_floats:
            stored.read_into("pixel_values", tiles)
        elif not stored.read_converted(
            "pixel_values", tiles, to_floats.conversion(self._recipe.side)
        ):
            scratch = self._pool.empty((1, *tiles.shape[1:]), np.uint8)
            pairs = [(scratch[0, :count], tiles[row, :count]) for row, count in enumerate(counts)]
            stored.read_into("pixel_values", scratch, lambda row: to_floats(*pairs[row]))
        stored_ids = np.empty((len(stored), max(1, *lengths)), id_type)
        stored.read_into("input_ids", stored_ids)
        ids = [row[:length] for row, length in zip(stored_ids, lengths, strict=True)]
        rows = list(map(_row_of, stored.fields())) if self._extras else []
        return self._batch(tiles, counts, ids, stored.column("answer_start").tolist(), rows)

    def normalize(self, batch: Batch) -> Batch:
        if batch["pixel_values"].dtype != torch.uint8:
            return batch
        values = batch["pixel_values"].to(torch.float32)
        mean, std = (values.new_tensor(each)[:, None, None] for each in (self._mean, self._std))
        padding = ~batch["tile_mask"][..., None, None, None]
        values.div_(255).sub_(mean).div_(std).masked_fill_(padding, 0)
        return {**batch, "pixel_values": values}

    def _padded(self, counts: list[int], dtype: Any) -> NDArray[Any]:
        """A batch's tiles, of which only the padding is filled in."""
        side = self._recipe.side
        tiles = self._pool.empty((len(counts), max(counts), 3, side, side), dtype)
        for row, count in zip(tiles, counts, strict=True):
            row[count:] = 0
        return tiles

    def _batch(
        self,
        tiles: NDArray[Any],
        counts: list[int],
        texts: Sequence[NDArray[Any]],
        answer_starts: list[int],
        rows: Sequence[Sample],
    ) -> Batch:
        width = max(map(len, texts))
        ids = np.full((len(texts), width), self._facts["pad_id"], np.int64)
        mask, labels = np.zeros_like(ids), np.full_like(ids, IGNORED)
        for row, (text, answer_start) in enumerate(zip(texts, answer_starts, strict=True)):
            start = width - len(text) if self._padding_side == "left" else 0
            stop = start + len(text)
            ids[row, start:stop], mask[row, start:stop] = text, 1
            # By position, since the padding token often doubles as the end of text.
            labels[row, start + answer_start : stop] = text[answer_start:]
        labels[ids == self._facts["image_token_id"]] = IGNORED
        arrays = {
            "input_ids": ids,
            "attention_mask": mask,
            "pixel_values": tiles,
            "labels": labels,
            "tile_mask": np.arange(tiles.shape[1]) < np.array(counts)[:, None],
        }
        extras = {name: [row[_EXTRAS[name]] for row in rows] for name in self._extras}
        return {name: torch.from_numpy(array) for name, array in arrays.items()} | extras


def _row_of(fields: dict[str, Any]) -> Sample:
    labels, metadata = json.loads(fields["labels"]), json.loads(fields["metadata"])
    return {"text": fields["text"], "labels": labels, "metadata": metadata}
