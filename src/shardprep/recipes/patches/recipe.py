"""The options of `prep patches`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from shardprep.errors import OptionError
from shardprep.interface import Collator, Encoder, Facts, Input, Sample, Survey
from shardprep.interface.options import flag, whole_number
from shardprep.interface.preview import Previewer
from shardprep.media.image_recipe import ImageRecipe

if TYPE_CHECKING:
    from shardprep.media.single_image import ImageLike

_RANGES = {
    "patch_size": (1, 8192),
    "jitter": (0, 1024),
    "padding": (0, 4096),
    "draws": (1, 100_000),
    "seed": (0, 2**64),
}
_TAKEN = ("input", "target", "mask", "frame", "position", "name", "json", "offsets", "salt")


@dataclass(frozen=True, kw_only=True)
class Patches(ImageRecipe):
    name: ClassVar[str] = "patches"
    incidental = (
        *ImageRecipe.incidental,
        *("threshold", "draws", "seed", "target_folder", "input_folder", "mask_folder"),
    )
    without_effect = ("resize", "cykooz.resizer")  # Frames are never resized.

    patch_size: int = 32
    jitter: int = 8
    threshold: float = 0.1
    padding: int = 0
    draws: int = 1
    seed: int = 0
    live_jitter: bool = False
    whole_frames: bool = False
    extra: Sequence[str] = ()
    """Further aligned folders, each a field of that name."""
    target_folder: str = "target"
    input_folder: str = "input"
    mask_folder: str = "mask"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, bounds in _RANGES.items():
            self.settle(name, whole_number(flag(name), getattr(self, name), *bounds))
        if isinstance(self.threshold, str) or not -1 <= self.threshold < 1:
            raise OptionError(f"--threshold must be from -1 to below 1, not {self.threshold!r}.")
        self.settle("threshold", float(self.threshold))
        self.settle(
            "extra", (self.extra,) if isinstance(self.extra, str) else tuple(self.extra or ())
        )
        for number, name in enumerate(self.extra):
            if name in (*_TAKEN, *self.extra[:number]) or not re.fullmatch(r"[^/]+", name):
                raise OptionError(f"--extra {name} must name another folder beside the target's.")
        if self.live_jitter and (self.whole_frames or self.draws > 1 or not self.jitter):
            raise OptionError(
                "--live-jitter needs a --jitter, and neither --draws nor --whole-frames."
            )
        if self.draws > 1 and (self.whole_frames or not self.jitter):
            raise OptionError("--draws without --jitter, or of whole frames, would store copies.")

    @property
    def blocks(self) -> bool:
        return not self.whole_frames

    @property
    def side(self) -> int:
        """Of a patch as training sees it."""
        return self.patch_size + 2 * self.padding

    @property
    def stored_side(self) -> int:
        return self.side + (2 * self.jitter - 1 if self.live_jitter else 0)

    def member_of(self, field: str) -> str:
        """A field's name in the tar, which is narrower about names than folders are."""
        plain = re.fullmatch(r"(?!extra_[0-9]+$)[a-z][a-z0-9_]{0,40}", field)
        return field if plain else f"extra_{self.extra.index(field)}"

    def options(self) -> dict[str, Any]:
        return {**super().options(), "resize": Patches.resize}

    def libraries(self) -> dict[str, str]:
        return ImageRecipe.libraries(replace(self, resize=Patches.resize))

    def scan(self, source: str, survey: Survey) -> Iterator[Input]:
        from shardprep.recipes.patches.scan import scan

        return scan(self, source, survey)

    def encoder(self, source: str, survey: Survey) -> Encoder:
        from shardprep.recipes.patches.encode import PatchesEncoder

        return PatchesEncoder(self, source, survey.facts["fields"])

    def collator(self) -> Callable[..., Collator]:
        from shardprep.recipes.patches.collate import PatchesCollator

        return PatchesCollator

    def previewer(self, facts: Facts) -> Previewer:
        from shardprep.recipes.patches.preview import preview

        return partial(preview, self, facts)

    def report(self, counts: Mapping[str, int]) -> list[str]:
        if not (tested := counts.get("patches_tested")):
            return []
        kept = counts["patches_kept"]
        return [f"The mask kept {kept:,} of {tested:,} patches ({kept / tested:.0%})."]

    def preprocess(self, image: ImageLike) -> Sample:
        """One whole frame as the model's `input`, for inference."""
        import torch

        from shardprep.media.single_image import picture_of

        pixels = torch.tensor(picture_of(self.image_reader(), image).pixels())
        return {"input": pixels.permute(2, 0, 1).contiguous() / 255}
