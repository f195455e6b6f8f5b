"""`prep docs`."""

from typing import Annotated

from typer import Argument, Option

from shardprep.cli import options
from shardprep.cli.job import Job, from_options
from shardprep.recipes import Docs
from shardprep.recipes.docs.schemes import Tiling

Channels = Annotated[
    str | None, Option(metavar="R,G,B", help="One number or three.  [default: the tiling's]")
]


def docs(
    source: Annotated[
        str,
        Argument(
            help="A manifest with image_path, a folder or archive of pages, or WebDataset shards."
        ),
    ],
    tokenizer: options.Tokenizer = Docs.tokenizer,
    max_length: Annotated[
        int, Option(metavar="N", help="In tokens, the image's included.")
    ] = Docs.max_length,
    image_tokens_per_tile: Annotated[
        int, Option(metavar="N", help="What <image> expands to; 0 leaves the text as written.")
    ] = Docs.image_tokens_per_tile,
    answer: Annotated[
        str | None, Option(metavar="FIELD", help="Append this field, and put the loss on it alone.")
    ] = None,
    tiling: Annotated[Tiling, Option(help="The scheme that lays out the tiles.")] = Docs.tiling,
    tile_size: Annotated[
        int | None, Option(metavar="N", help="A tile's side.  [default: 384; internvl: 448]")
    ] = None,
    max_tiles: Annotated[
        int | None, Option(metavar="N", help="Beside the overview.  [default: 4; internvl: 12]")
    ] = None,
    overview: Annotated[bool, Option(help="Add the whole page as one tile.")] = Docs.overview,
    mean: Channels = None,
    std: Channels = None,
    dpi: Annotated[int, Option(metavar="N", help="At which PDF pages are rendered.")] = Docs.dpi,
    resize: options.Resize = Docs.resize,
    exif_rotate: options.ExifRotate = Docs.exif_rotate,
    background: options.Background = str(Docs.background),
    scale_16bit: options.Scale16Bit = Docs.scale_16bit,
    max_pixels: options.MaxPixels = Docs.max_pixels,
    max_member_size: options.MaxMemberSize = str(Docs.max_member_size),
    data_root: options.DataRoot = None,
    encoding: options.Encoding = None,
    max_line_length: options.MaxLineLength = str(Docs.max_line_length),
    max_json_depth: options.MaxJsonDepth = Docs.max_json_depth,
) -> Job:
    """Tile pages and tokenize their text, for document models."""
    return from_options(Docs, locals())
