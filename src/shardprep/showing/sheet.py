"""A contact sheet: each sample's pictures side by side, in one PNG."""

import math
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from shardprep.interface.preview import Picture
from shardprep.showing.panels import encode_image

_SIDE, _SMALL_SIDE, _LEAST_SIDE = 256, 128, 32
_MOST_PIXELS = 24_000_000
_ACROSS = 8
_GAP, _LINE = 6, 16
_PAPER, _CARD, _INK, _FAINT, _FRAME = "#e5e7eb", "#ffffff", "#1b1f27", "#626b7a", "#ff2d55"


def draw_strip(sample_id: str, pictures: Sequence[Picture], strips: int) -> Image.Image:
    """Draw one sample. It is one of so many `strips`, which share the sheet's pixels."""
    longest = max(max(picture.pixels.shape[:2]) for picture in pictures)
    share = max(_LEAST_SIDE, math.isqrt(_MOST_PIXELS // strips // len(pictures)))
    side = min(_SMALL_SIDE if longest <= _SMALL_SIDE else _SIDE, share)
    images = [_fitted(picture, side) for picture in pictures]
    across, step = min(len(images), _ACROSS), max(image.height for image in images) + _LINE + _GAP
    size = _GAP + across * (side + _GAP), _GAP + _LINE + math.ceil(len(images) / across) * step
    strip = Image.new("RGB", size, _CARD)
    _write(strip, (_GAP, _GAP // 2), sample_id, size[0] - 2 * _GAP, _INK)
    for number, (picture, image) in enumerate(zip(pictures, images, strict=True)):
        row, column = divmod(number, across)
        x, y = _GAP + column * (side + _GAP), _GAP + _LINE + row * step
        ImageDraw.Draw(strip).rectangle((x - 1, y - 1, x + image.width, y + image.height), _PAPER)
        strip.paste(image, (x, y))
        _write(strip, (x, y + image.height + 2), picture.name, side, _FAINT)
    return strip


def draw_sheet(title: str, strips: Sequence[Image.Image]) -> bytes:
    """Lay the strips out in rows under a title, and return the PNG."""
    area = sum(strip.width * strip.height for strip in strips)
    widest = max(math.isqrt(2 * area), *(strip.width for strip in strips)) + 2 * _GAP
    corners, x, y, bottom, right = [], _GAP, 2 * _GAP + _LINE, 0, 0
    for strip in strips:
        if x + strip.width + _GAP > widest:
            x, y = _GAP, bottom
        corners.append((x, y))
        x += strip.width + _GAP
        right, bottom = max(right, x), max(bottom, y + strip.height + _GAP)
    sheet = Image.new("RGB", (right, bottom), _PAPER)
    _write(sheet, (_GAP, _GAP), title, right - 2 * _GAP, _INK)
    for strip, corner in zip(strips, corners, strict=True):
        sheet.paste(strip, corner)
    return encode_image(sheet, "PNG", compress_level=3)


def _fitted(picture: Picture, side: int) -> Image.Image:
    image = Image.fromarray(picture.pixels)
    scale = side / max(image.size)
    width, height = (max(1, round(each * scale)) for each in image.size)
    resample = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.LANCZOS
    image = image.resize((width, height), resample)
    pen = ImageDraw.Draw(image, "RGBA")
    if picture.grid and (step := picture.grid * scale) >= 3:
        for at in (round(number * step) for number in range(1, round(side / step))):
            pen.line((at, 0, at, height), "#c8c8c890")
            pen.line((0, at, width, at), "#c8c8c890")
    if picture.frame:
        top, left, length = (each * scale for each in picture.frame)
        pen.rectangle((left, top, left + length - 1, top + length - 1), outline=_FRAME, width=2)
    return image


def _write(image: Image.Image, corner: tuple[int, int], text: str, width: int, ink: str) -> None:
    """Write a text, or its end if it is too long. What the font lacks is spelled out."""
    font, text = ImageFont.load_default(12), text[-width:].encode("unicode_escape").decode()
    while len(text) > 4 and font.getlength(text) > width:
        text = "..." + text[3 + max(1, len(text) // 16) :]
    ImageDraw.Draw(image).text(corner, text, ink, font)
