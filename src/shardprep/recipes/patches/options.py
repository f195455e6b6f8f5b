"""The options of `prep patches`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardprep.codecs.image import ResizeMode
from shardprep.errors import OptionError
from shardprep.interface.options import between, name_tuple, option
from shardprep.recipes.base import ImageRecipe, image_files, resize_option
from shardprep.sources.model import Schema

_TAKEN = ("input", "target", "mask", "frame", "position", "name", "json", "offsets", "salt")


def _threshold(name: str, value: Any) -> float:
    if isinstance(value, str) or not -1 <= value < 1:
        raise OptionError(f"{name} must be from -1 to below 1, not {value!r}.")
    return float(value)


def _extra_folders(name: str, value: Any) -> tuple[str, ...]:
    folders = name_tuple(name, value)
    for number, folder in enumerate(folders):
        if folder in (*_TAKEN, *folders[:number]) or not re.fullmatch(r"[^/]+", folder):
            raise OptionError(f"{name} {folder} must name another folder beside the target's.")
    return folders


def _folder_option(default: str) -> Any:
    text = "If the folder, or a manifest's column, has another name."
    return option(default, help=text, affects="bytes", metavar="NAME", group="Source")


@dataclass(frozen=True, kw_only=True)
class PatchesOptions(ImageRecipe):
    patch_size: int = option(32, between(1, 8192), help="Patch width and height, in pixels.")
    jitter: int = option(8, between(0, 1024), help="How far a patch may move off the grid.")
    threshold: float = option(
        0.1,
        _threshold,
        help="Keep a patch if the mask's mean is above this.",
        affects="bytes",
        metavar="X",
    )
    padding: int = option(0, between(0, 4096), help="Widen patches by this on each side.")
    draws: int = option(1, between(1, 100_000), help="Independent cuts to store.", affects="bytes")
    seed: int = option(0, between(0, 2**64), help="The seed of the jitter.", affects="bytes")
    live_jitter: bool = option(False, help="Store margins, and jitter anew in every epoch.")
    whole_frames: bool = option(False, help="Do not cut; the source may be a folder of images.")
    extra: Sequence[str] = option(
        (),
        _extra_folders,
        help="A further aligned folder, as a field of that name; repeat it for more.",
        metavar="NAME",
        repeated=True,
    )
    target_folder: str = _folder_option("target")
    input_folder: str = _folder_option("input")
    mask_folder: str = _folder_option("mask")
    resize: ResizeMode = resize_option("No effect: frames are never resized.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.live_jitter and (self.whole_frames or self.draws > 1 or not self.jitter):
            raise OptionError(
                "--live-jitter needs a --jitter, and neither --draws nor --whole-frames."
            )
        if self.draws > 1 and (self.whole_frames or not self.jitter):
            raise OptionError("--draws without --jitter, or of whole frames, would store copies.")

    def schema(self) -> Schema:
        return Schema(image_files(), media=(self.input_folder,))

    @property
    def folders(self) -> dict[str, str]:
        """Each field's folder, or its column in a manifest."""
        named = {"input": self.input_folder, "target": self.target_folder, "mask": self.mask_folder}
        return named | {name: name for name in self.extra}

    @property
    def side(self) -> int:
        """The side of a patch as training sees it."""
        return self.patch_size + 2 * self.padding

    @property
    def stored_side(self) -> int:
        return self.side + (2 * self.jitter - 1 if self.live_jitter else 0)

    def member_of(self, field: str) -> str:
        """Return a field's name in the tar, which is narrower about names than folders are."""
        plain = re.fullmatch(r"(?!extra_[0-9]+$)[a-z][a-z0-9_]{0,40}", field)
        return field if plain else f"extra_{self.extra.index(field)}"
