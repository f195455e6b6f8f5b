"""`prep naflex`."""

from typing import Annotated

from typer import Argument, Option

from shardprep.cli import options
from shardprep.cli.job import Job, from_options
from shardprep.recipes import Naflex
from shardprep.recipes.naflex.grids import GridRule


def naflex(
    source: Annotated[
        str,
        Argument(
            help="A folder or archive of images, WebDataset shards, or a manifest with image_path."
        ),
    ],
    patch_size: Annotated[int, Option(metavar="N", help="A patch's side.")] = Naflex.patch_size,
    max_patches: Annotated[int, Option(metavar="N", help="Per image.")] = Naflex.max_patches,
    grid: Annotated[
        GridRule, Option(help="The rule for rows and columns; siglip2 is Hugging Face's.")
    ] = Naflex.grid,
    mean: options.Mean = str(Naflex.mean),
    std: options.Std = str(Naflex.std),
    resize: options.Resize = Naflex.resize,
    exif_rotate: options.ExifRotate = Naflex.exif_rotate,
    background: options.Background = str(Naflex.background),
    scale_16bit: options.Scale16Bit = Naflex.scale_16bit,
    max_pixels: options.MaxPixels = Naflex.max_pixels,
    max_member_size: options.MaxMemberSize = str(Naflex.max_member_size),
    data_root: options.DataRoot = None,
    encoding: options.Encoding = None,
    max_line_length: options.MaxLineLength = str(Naflex.max_line_length),
    max_json_depth: options.MaxJsonDepth = Naflex.max_json_depth,
) -> Job:
    """Cut images into patches, keeping their aspect ratio."""
    return from_options(Naflex, locals())
