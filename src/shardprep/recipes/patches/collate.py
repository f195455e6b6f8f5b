"""The reading half: blocks of patches, or whole frames, to batches."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from shardprep import kernels
from shardprep.errors import OptionError
from shardprep.interface import EPOCH_KEY, Collator, Facts, Members, Sample, StoredSamples
from shardprep.interface.buffers import BufferPool
from shardprep.interface.consistency import blames_data, require
from shardprep.interface.hashing import scramble
from shardprep.interface.options import some_of
from shardprep.recipes.patches.grid import Numbers, Pixels, draw_offsets
from shardprep.recipes.patches.recipe import Patches

Batch = dict[str, Any]


class PatchesCollator(Collator):
    """Stacks each folder's patches, as floats from 0 to 1. Whole frames come with their `name`.

    Args:
        normalize: False leaves them uint8, for `normalize` to finish on the device.
        extras: Further keys for the batch: "position".
    """

    def __init__(
        self, recipe: Patches, facts: Facts, *, normalize: bool = True, extras: Sequence[str] = ()
    ) -> None:
        self._extras = some_of("extras", extras, ["position"])
        self._recipe = recipe
        self._members = {field: recipe.member_of(field) for field in facts["fields"]}
        require("input" in self._members, "the fields have no input")
        self._normalize = normalize
        self._pools = {field: BufferPool() for field in self._members}

    @blames_data
    def sample(self, members: Members, slot: int) -> Sample:
        if self._recipe.whole_frames:
            frames = {
                field: torch.from_numpy(members[name]) for field, name in self._members.items()
            }
            kinds = {(each.dtype, each.shape) for each in frames.values()}
            require(kinds == {(torch.uint8, (3, *frames["input"].shape[-2:]))}, "its frames differ")
            sample, position = self.normalize(frames) if self._normalize else frames, [0, 0]
        else:
            batch = self._gather(members, np.array([slot]), with_position=True)
            position = batch.pop("position")[0].tolist()
            sample = {field: values[0] for field, values in batch.items()}
        return {**sample, "frame": members["json"]["frame"], "position": tuple(position)}

    def __call__(self, samples: Sequence[Sample]) -> Batch:
        self.require_fields(samples, ["input", *self._extras])
        shapes = sorted({tuple(sample["input"].shape[1:]) for sample in samples})
        if len(shapes) != 1:
            raise OptionError(
                f"a batch needs frames of one size, and these have {shapes}.\nPass batch_size=1."
            )
        fields = (field for field in self._members if field in samples[0])
        batch: Batch = {field: torch.stack([each[field] for each in samples]) for field in fields}
        if self._extras:
            batch["position"] = torch.tensor([sample["position"] for sample in samples])
        if self._recipe.whole_frames and "frame" in samples[0]:
            batch["name"] = [sample["frame"] for sample in samples]
        return batch

    @blames_data
    def assemble(self, stored: StoredSamples) -> Any:
        return super().assemble(stored)

    def gatherer(self, blocks: Members) -> Callable[[Numbers], Batch]:
        return lambda slots: self._gather(blocks, slots, with_position=bool(self._extras))

    def normalize(self, batch: Batch) -> Batch:
        raw = (field for field in self._members if batch[field].dtype == torch.uint8)
        return {**batch, **{field: batch[field].to(torch.float32).div_(255) for field in raw}}

    @blames_data
    def _gather(self, block: Members, slots: Numbers, *, with_position: bool) -> Batch:
        picks = np.zeros((len(slots), 3), np.int64)
        picks[:, 0] = slots
        if self._recipe.live_jitter:
            # From the cell and the epoch alone, so that ranks, threads and resumes cannot matter.
            require(block["salt"].ndim == 1, "it has not one salt for each patch")
            allowed = block["offsets"][slots]
            require(allowed.any(1).all(), "a patch has no offset to draw")
            luck = scramble(block["salt"][slots], block[EPOCH_KEY])
            picks[:, 1:] = draw_offsets(allowed, luck, self._recipe.jitter)
        arrays = {
            field: self._crop(field, block[name], picks) for field, name in self._members.items()
        }
        if with_position:
            require(block["position"].shape[1:] == (2,), "its positions are not pairs")
            arrays["position"] = block["position"][slots] + picks[:, 1:]
        return {field: torch.from_numpy(array) for field, array in arrays.items()}

    def _crop(self, field: str, cells: Pixels, picks: Numbers) -> NDArray[Any]:
        side, stored = self._recipe.side, self._recipe.stored_side
        fits = cells.dtype == np.uint8 and cells.shape[1:] == (3, stored, stored)
        require(fits and len(cells), "its patches have another size than the options say")
        dtype = np.float32 if self._normalize else np.uint8
        out = self._pools[field].empty((len(picks), 3, side, side), dtype)
        if self._normalize and kernels.native:
            kernels.native.crop_cells(cells, cells.shape[-1], picks, side, out)
            return out
        squares = sliding_window_view(cells, (1, 3, side, side))
        np.copyto(out, squares[picks[:, 0], 0, picks[:, 1], picks[:, 2], 0])
        if self._normalize:
            out /= 255
        return out
