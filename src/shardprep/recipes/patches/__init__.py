"""`prep patches`: squares cut at the same places from aligned frames, for image-to-image models."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from shardprep.interface import Collator, Encoder, Facts, Input, InputRun, Sample, Survey
from shardprep.interface.preview import Previewer
from shardprep.recipes.base import ImageRecipe, open_image
from shardprep.recipes.patches.options import PatchesOptions

if TYPE_CHECKING:
    from shardprep.recipes.base import ImageLike


@dataclass(frozen=True, kw_only=True)
class Patches(PatchesOptions):
    """Cut aligned frames into small patches, where a mask keeps them."""

    name: ClassVar[str] = "patches"
    source_help = (
        "A folder or archive that holds target/, input/ and maybe mask/, or a manifest with those "
        "columns."
    )
    without_effect = ("resize", "cykooz.resizer")  # Frames are never resized.
    recorded_if_set = ("max_line_length", "max_json_depth")

    @property
    def blocks(self) -> bool:
        return not self.whole_frames

    def options(self) -> dict[str, Any]:
        return {**super().options(), "resize": Patches.resize}

    def libraries(self) -> dict[str, str]:
        return ImageRecipe.libraries(replace(self, resize=Patches.resize))

    def scan(self, source: str, survey: Survey) -> Iterator[Input | InputRun]:
        from shardprep.recipes.patches.encode import plan_frames

        return plan_frames(self, source, survey)

    def encoder(self, source: str, survey: Survey) -> Encoder:
        from shardprep.recipes.patches.encode import frame_encoder

        return frame_encoder(self, source, survey.facts["fields"])

    def collator(self) -> Callable[..., Collator]:
        from shardprep.recipes.patches.collate import PatchesCollator

        return PatchesCollator

    def previewer(self, facts: Facts) -> Previewer:
        from shardprep.recipes.patches.collate import preview

        return partial(preview, self, facts)

    def report(self, counts: Mapping[str, int]) -> list[str]:
        if not (tested := counts.get("patches_tested")):
            return []
        kept = counts["patches_kept"]
        return [f"The mask kept {kept:,} of {tested:,} patches ({kept / tested:.0%})."]

    def preprocess(self, image: ImageLike) -> Sample:
        """Return one whole frame as the model's `input`, for inference."""
        import torch

        pixels = torch.tensor(open_image(self.image_reader(), image).pixels())
        return {"input": pixels.permute(2, 0, 1).contiguous() / 255}
