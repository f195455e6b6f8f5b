"""Pictures, exact where they fit their share of the page."""

import io
from typing import Any

from PIL import Image

from shardprep.interface.preview import Picture
from shardprep.showing.markup import Drawn, Html, data_url, element, void

_LONGEST_SIDE, _SHORTEST_SIDE = 1024, 64
_SMALL = 128


def draw_picture(picture: Picture, room: int) -> Drawn:
    """In about `room` bytes at most."""
    height, width = picture.pixels.shape[:2]
    url, reduced = _encoded(Image.fromarray(picture.pixels), room)
    small = "small" if max(height, width) <= _SMALL else None
    image = void("img", src=url, alt=picture.name, width=width, height=height, class_=small)
    body = element("div", image, *_outlines(picture), class_="picture")
    return Drawn(body, f"{width}x{height}", reduced)


def encode(image: Image.Image, kind: str, **options: Any) -> bytes:
    encoded = io.BytesIO()
    image.save(encoded, kind, **options)
    return encoded.getvalue()


def _encoded(image: Image.Image, room: int) -> tuple[str, str]:
    size, side = image.size, min(max(image.size), _LONGEST_SIDE)
    if side == max(size):
        data = encode(image, "PNG", compress_level=3)
        if len(data) <= room or side <= _SHORTEST_SIDE:
            return data_url("image/png", data), ""
    while True:
        image.thumbnail((side, side), Image.Resampling.LANCZOS)
        data = encode(image, "JPEG", quality=85)
        if len(data) <= room or side <= _SHORTEST_SIDE:
            smaller = "" if image.size == size else f" at {image.width}x{image.height}"
            return data_url("image/jpeg", data), f"as JPEG{smaller}"
        side = side * 3 // 4


def _outlines(picture: Picture) -> list[Html]:
    """Laid over the picture, so that its pixels stay the stored ones."""
    height, width = picture.pixels.shape[:2]
    paths = []
    if picture.grid:
        lines = [f"M{x} 0V{height}" for x in range(picture.grid, width, picture.grid)]
        lines += [f"M0 {y}H{width}" for y in range(picture.grid, height, picture.grid)]
        paths += [element("path", d="".join(lines), class_=ink) for ink in ("shade", "grid")]
    if picture.frame:
        top, left, side = picture.frame
        paths.append(element("path", d=f"M{left} {top}h{side}v{side}h-{side}z", class_="frame"))
    box = f"0 0 {width} {height}"
    return [element("svg", *paths, viewBox=box)] if paths else []
