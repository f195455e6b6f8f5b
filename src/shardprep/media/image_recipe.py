"""The options that all image recipes share."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args

from shardprep.errors import OptionError
from shardprep.interface import Recipe
from shardprep.interface.options import one_of, parse_size, whole_number
from shardprep.media.resize_mode import ResizeMode

if TYPE_CHECKING:
    from shardprep.media.images import ImageReader

PerChannel = float | str | Sequence[float]

_NAMED_COLORS = {"white": (255, 255, 255), "black": (0, 0, 0), "none": None}


@dataclass(frozen=True, kw_only=True)
class ImageRecipe(Recipe):
    incidental: ClassVar[tuple[str, ...]] = (
        "resize",
        "exif_rotate",
        "background",
        "scale_16bit",
        "max_pixels",
        "max_member_size",
    )

    resize: ResizeMode = "fast"
    exif_rotate: bool = True
    background: str | Sequence[int] | None = "white"
    """What shows through transparent pixels. With "none", alpha is discarded."""
    scale_16bit: bool = True
    max_pixels: int = 256_000_000
    max_member_size: int | str = "1GB"
    """Larger members of an archive are rejected unread."""

    def __post_init__(self) -> None:
        one_of("--resize", self.resize, get_args(ResizeMode))
        self.settle("background", parse_color(self.background))
        self.settle("max_pixels", whole_number("--max-pixels", self.max_pixels, 1))
        self.settle("max_member_size", parse_size("--max-member-size", self.max_member_size))

    def image_reader(self, resample: Literal["bilinear", "bicubic"] = "bilinear") -> ImageReader:
        from shardprep.media.images import ImageReader

        return ImageReader(
            resize=self.resize,
            resample=resample,
            exif_rotate=self.exif_rotate,
            background=parse_color(self.background),
            scale_16bit=self.scale_16bit,
            max_pixels=self.max_pixels,
        )

    def libraries(self) -> dict[str, str]:
        from shardprep.media.images import library_versions

        return library_versions(self.resize)


def parse_color(value: str | Sequence[int] | None) -> tuple[int, int, int] | None:
    text = str(value).strip().lower()
    if text in _NAMED_COLORS:
        return _NAMED_COLORS[text]
    if re.fullmatch(r"#[0-9a-f]{6}", text):
        levels: Sequence[float] = bytes.fromhex(text[1:])
    else:
        levels = _three_numbers(value)
    if not levels or any(level not in range(256) for level in levels):
        raise OptionError(
            f"--background must be white, black, none, #rrggbb or R,G,B, not {value!r}."
        )
    return int(levels[0]), int(levels[1]), int(levels[2])


def per_channel(name: str, value: PerChannel, *, positive: bool = False) -> tuple[float, ...]:
    """A mean or a standard deviation as three numbers."""
    numbers = _three_numbers(value)
    if not numbers or not all(map(math.isfinite, numbers)) or (positive and min(numbers) <= 0):
        raise OptionError(
            f"{name} must be one {'positive ' if positive else ''}number or three, such as "
            f"0.5 or 0.229,0.224,0.225, not {value!r}."
        )
    return numbers


def _three_numbers(value: Any) -> tuple[float, ...]:
    """One number for each channel, or nothing if `value` does not give that."""
    if isinstance(value, str):
        value = re.split(r"[,\s]+", value.strip(" []()"))
    try:
        numbers = tuple(map(float, [value] if isinstance(value, int | float) else value))
    except (TypeError, ValueError):
        return ()
    return {1: numbers * 3, 3: numbers}.get(len(numbers), ())
