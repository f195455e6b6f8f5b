"""The options of `prep docs`."""

from dataclasses import dataclass

from shardprep.interface.options import among, between, option
from shardprep.recipes.base import (
    FieldRecipe,
    ImageRecipe,
    PerChannel,
    TokenizerRecipe,
    mean_option,
    std_option,
    tokenizer_option,
)
from shardprep.recipes.docs.tiling import SCHEMES, Scheme, Tiling

IMAGE_TOKEN = "<image>"


@dataclass(frozen=True, kw_only=True)
class DocsOptions(TokenizerRecipe, ImageRecipe, FieldRecipe):
    """Options that are None take their value from the tiling scheme."""

    tokenizer: str = tokenizer_option("HuggingFaceTB/SmolLM2-135M-Instruct")
    max_length: int = option(
        2048, between(1, 2**31), help="In tokens, the image's included.", affects="bytes"
    )
    image_tokens_per_tile: int = option(
        64, between(0, 2**20), help="What <image> expands to; 0 leaves the text as written."
    )
    answer: str | None = option(
        None,
        help="Append this field, and put the loss on it alone.",
        affects="bytes",
        metavar="FIELD",
    )
    tiling: Tiling = option(
        "tinydoc", among(list(SCHEMES)), help="The scheme that lays out the tiles."
    )
    tile_size: int | None = option(
        None, between(1, 8192), help="Tile width and height, in pixels.", unset="384; internvl: 448"
    )
    max_tiles: int | None = option(
        None,
        between(1, 1024),
        help="The most tiles of a page, beside the overview.",
        affects="bytes",
        unset="4; internvl: 12",
    )
    overview: bool = option(True, help="Add the whole page as one tile.", affects="bytes")
    mean: PerChannel | None = mean_option(None, "the tiling's")
    std: PerChannel | None = std_option(None, "the tiling's")
    dpi: int = option(
        200, between(1, 10_000), help="At which PDF pages are rendered.", affects="bytes"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, default in self.scheme.defaults.items():
            if getattr(self, name) is None:
                self.settle(name, default)
        if self.answer:  # A manifest's known columns are read in any case.
            column, dot, inner = self.answer.partition(".")
            known = column.lower() in ("text", "labels", "metadata")
            self.settle("answer", column.lower() + dot + inner if known else self.answer)

    @property
    def scheme(self) -> Scheme:
        return SCHEMES[self.tiling]

    @property
    def side(self) -> int:
        assert self.tile_size
        return self.tile_size
