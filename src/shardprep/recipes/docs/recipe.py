"""The options of `prep docs`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from shardprep.interface import LOCATION, Collator, Encoder, Facts, Input, Sample, Survey
from shardprep.interface.options import flag, one_of, whole_number
from shardprep.interface.preview import Previewer
from shardprep.media.image_recipe import ImageRecipe, PerChannel, per_channel
from shardprep.media.limits import LIMITS, USUAL, settle_limits
from shardprep.media.remarks import DOUBLY_ENCODED
from shardprep.media.tokenizer_recipe import TokenizerRecipe
from shardprep.recipes.docs.schemes import SCHEMES, Scheme, Tiling

if TYPE_CHECKING:
    from shardprep.media.single_image import ImageLike

IMAGE_TOKEN = "<image>"

_RANGES = {
    "tile_size": (1, 8192),
    "max_tiles": (1, 1024),
    "max_length": (1, 2**31),
    "image_tokens_per_tile": (0, 2**20),
    "dpi": (1, 10_000),
}
_REMARKS = {
    "placeholders_added": f"had no {IMAGE_TOKEN} in their text, so one was put first.",
    "images_unseen": f"have no {IMAGE_TOKEN} in their text, so a model will not see their page.",
    "doubly_encoded": DOUBLY_ENCODED,
    "truncated_texts": "were cut at --max-length.",
    "nothing_to_learn": "have no token to learn from.\n"
    "Put the target in their text, or name it with --answer, as in --answer labels.",
}


@dataclass(frozen=True, kw_only=True)
class Docs(TokenizerRecipe, ImageRecipe):
    """Options that are None take their value from the tiling scheme."""

    name: ClassVar[str] = "docs"
    reuses_plan = True
    incidental = (
        *ImageRecipe.incidental,
        *LIMITS,
        *("tokenizer", "max_length", "answer", "max_tiles", "overview", "dpi"),
    )

    tokenizer: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    max_length: int = 2048
    image_tokens_per_tile: int = 64
    answer: str | None = None
    tiling: Tiling = "tinydoc"
    tile_size: int | None = None
    max_tiles: int | None = None
    """Not counting the overview."""
    overview: bool = True
    mean: PerChannel | None = None
    std: PerChannel | None = None
    dpi: int = 200
    data_root: str | None = field(default=None, metadata=LOCATION)
    encoding: str | None = field(default=None, metadata=LOCATION)
    max_line_length: int | str = USUAL.max_line_length
    max_json_depth: int = USUAL.max_json_depth

    def __post_init__(self) -> None:
        super().__post_init__()
        settle_limits(self)
        one_of("--tiling", self.tiling, list(SCHEMES))
        for name, default in self.scheme.defaults.items():
            if getattr(self, name) is None:
                self.settle(name, default)
        for name, bounds in _RANGES.items():
            self.settle(name, whole_number(flag(name), getattr(self, name), *bounds))
        for name in ("mean", "std"):
            self.settle(name, per_channel(flag(name), getattr(self, name), positive=name == "std"))
        if self.answer:  # A manifest's known columns are read in any case.
            column, dot, inner = self.answer.partition(".")
            known = column.lower() in ("text", "labels", "metadata")
            self.settle("answer", column.lower() + dot + inner if known else self.answer)
        self.settle("tokenizer", os.path.expanduser(self.tokenizer))
        self.settle("data_root", self.data_root and os.fspath(self.data_root))

    @property
    def scheme(self) -> Scheme:
        return SCHEMES[self.tiling]

    @property
    def side(self) -> int:
        assert self.tile_size
        return self.tile_size

    def scan(self, source: str, survey: Survey) -> Iterator[Input]:
        from shardprep.recipes.docs.scan import scan

        return scan(self, source, survey)

    def encoder(self, source: str, survey: Survey) -> Encoder:
        from shardprep.recipes.docs.encode import DocsEncoder

        return DocsEncoder(self, source, survey)

    def collator(self) -> Callable[..., Collator]:
        from shardprep.recipes.docs.collate import DocsCollator

        return DocsCollator

    def previewer(self, facts: Facts) -> Previewer:
        from shardprep.recipes.docs.preview import preview

        return partial(preview, self, facts)

    def libraries(self) -> dict[str, str]:
        from importlib.metadata import version

        from shardprep.media.images import pdf_library_versions

        return {
            **super().libraries(),
            **pdf_library_versions(),
            "tokenizers": version("tokenizers"),
        }

    def remarks(self, counts: Mapping[str, int]) -> list[str]:
        found = ((counts.get(name, 0), remark) for name, remark in _REMARKS.items())
        return [f"{count:,} of the samples {remark}" for count, remark in found if count]

    def preprocess(
        self, image: ImageLike, text: str = IMAGE_TOKEN, *, page: int = 1, normalize: bool = True
    ) -> Sample:
        """One page and its prompt as training saw them, but with no answer, for inference."""
        from shardprep.recipes.docs.inference import sample_of

        return sample_of(self, image, text, whole_number("page", page, 1), normalize)
