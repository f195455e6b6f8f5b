"""`prep patches`."""

from typing import Annotated

from typer import Argument, Option

from shardprep.cli import options
from shardprep.cli.job import Job, from_options
from shardprep.media.resize_mode import ResizeMode
from shardprep.recipes import Patches

FolderName = Annotated[str, Option(metavar="NAME", help="If the folder has another name.")]


def patches(
    source: Annotated[
        str, Argument(help="A folder or archive that holds target/, input/ and maybe mask/.")
    ],
    patch_size: Annotated[int, Option(metavar="N", help="A patch's side.")] = Patches.patch_size,
    jitter: Annotated[
        int, Option(metavar="N", help="How far a patch may move off the grid.")
    ] = Patches.jitter,
    threshold: Annotated[
        float, Option(metavar="X", help="Keep a patch if the mask's mean is above this.")
    ] = Patches.threshold,
    padding: Annotated[
        int, Option(metavar="N", help="Widen patches by this on each side.")
    ] = Patches.padding,
    draws: Annotated[int, Option(metavar="N", help="Independent cuts to store.")] = Patches.draws,
    seed: Annotated[int, Option(metavar="N", help="Of the jitter.")] = Patches.seed,
    live_jitter: Annotated[
        bool, Option("--live-jitter", help="Store margins, and jitter anew in every epoch.")
    ] = False,
    whole_frames: Annotated[
        bool, Option("--whole-frames", help="Do not cut; the source may be a folder of images.")
    ] = False,
    extra: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A further aligned folder; repeat it for more."),
    ] = None,
    target_folder: FolderName = Patches.target_folder,
    input_folder: FolderName = Patches.input_folder,
    mask_folder: FolderName = Patches.mask_folder,
    resize: Annotated[
        ResizeMode, Option(help="No effect: frames are never resized.")
    ] = Patches.resize,
    exif_rotate: options.ExifRotate = Patches.exif_rotate,
    background: options.Background = str(Patches.background),
    scale_16bit: options.Scale16Bit = Patches.scale_16bit,
    max_pixels: options.MaxPixels = Patches.max_pixels,
    max_member_size: options.MaxMemberSize = str(Patches.max_member_size),
) -> Job:
    """Cut aligned frames into small patches, where a mask keeps them."""
    return from_options(Patches, locals())
