"""The options of `prep naflex`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, ClassVar, get_args

from shardprep.interface import LOCATION, Collator, Encoder, Facts, Input, Sample, Survey
from shardprep.interface.options import one_of, whole_number
from shardprep.interface.preview import Previewer
from shardprep.media.image_recipe import ImageRecipe, PerChannel, per_channel
from shardprep.media.limits import LIMITS, USUAL, settle_limits
from shardprep.recipes.naflex.grids import GridRule

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass(frozen=True, kw_only=True)
class Naflex(ImageRecipe):
    name: ClassVar[str] = "naflex"
    reuses_plan = True
    incidental = (*ImageRecipe.incidental, *LIMITS, "grid", "metadata")

    patch_size: int = 16
    max_patches: int = 256
    grid: GridRule = "aspect"
    mean: PerChannel = 0.5
    std: PerChannel = 0.5
    data_root: str | None = field(default=None, metadata=LOCATION)
    encoding: str | None = field(default=None, metadata=LOCATION)
    max_line_length: int | str = USUAL.max_line_length
    max_json_depth: int = USUAL.max_json_depth

    def __post_init__(self) -> None:
        super().__post_init__()
        settle_limits(self)
        one_of("--grid", self.grid, get_args(GridRule))
        self.settle("patch_size", whole_number("--patch-size", self.patch_size, 1, 4096))
        most_patches = 2**30 // self.patch_size**2
        self.settle("max_patches", whole_number("--max-patches", self.max_patches, 1, most_patches))
        self.settle("mean", per_channel("--mean", self.mean))
        self.settle("std", per_channel("--std", self.std, positive=True))
        self.settle("data_root", self.data_root and os.fspath(self.data_root))

    @property
    def patch_values(self) -> int:
        return 3 * self.patch_size**2

    def scan(self, source: str, survey: Survey) -> Iterator[Input]:
        from shardprep.recipes.naflex.encode import scan

        return scan(self, source, survey)

    def encoder(self, source: str, survey: Survey) -> Encoder:
        from shardprep.recipes.naflex.encode import NaflexEncoder

        return NaflexEncoder(self, source, survey.facts)

    def collator(self) -> Callable[..., Collator]:
        from shardprep.recipes.naflex.collate import NaflexCollator

        return NaflexCollator

    def previewer(self, facts: Facts) -> Previewer:
        from shardprep.recipes.naflex.preview import preview

        return partial(preview, self)

    def preprocess(
        self, image: Image | bytes | str | os.PathLike[str], *, normalize: bool = True
    ) -> Sample:
        """One image as a dataset with these options would give it, for inference."""
        from shardprep.recipes.naflex.encode import members_of

        return self.collator()(self, {}, normalize=normalize).sample(members_of(self, image), 0)
