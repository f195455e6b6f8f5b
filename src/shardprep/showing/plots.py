"""Heat maps, speaker turns and plain numbers, whose size on the page is bounded."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from shardprep.interface.preview import HeatMap, Numbers, SpeakerTurns
from shardprep.showing.markup import Drawn, data_url, element, joined, void
from shardprep.showing.pictures import encode

COLUMNS = 800
_ROWS = 128
_MOST_SPEAKERS = 32
_MOST_NUMBERS = 48
_DARK_TO_BRIGHT = [(12, 10, 40), (84, 24, 120), (186, 54, 100), (246, 140, 50), (252, 250, 180)]
_NOT_FINITE = (0, 255, 255)
_LEVELS = 255


def column_starts(length: int, most: int) -> NDArray[np.int64]:
    count = min(length, most)
    return np.arange(count) * length // count


def draw_heat_map(heat: HeatMap, room: int) -> Drawn:
    steps, width = heat.values.shape
    rows = min(width, _ROWS)
    starts = column_starts(steps, min(COLUMNS, max(16, room // rows)))
    with np.errstate(all="ignore"):
        stretches = np.split(heat.values, starts[1:])
        means = np.stack([each.mean(0, dtype=np.float64) for each in stretches]) * heat.unit
        groups = np.split(means, column_starts(width, rows)[1:], axis=1)
        means = np.stack([each.mean(1) for each in groups])[::-1]
        finite = np.isfinite(means)
        # One outlier, such as an MFCC's energy, would leave the rest one colour.
        low, high = np.percentile(means[finite], [1, 99]) if finite.any() else (0, 0)
        levels = np.nan_to_num((means - low) / (high - low or 1)).clip(0, 1) * (_LEVELS - 1)
    image = Image.fromarray(np.where(finite, levels, _LEVELS).astype(np.uint8))
    image.putpalette(_palette())
    url = data_url("image/png", encode(image, "PNG"))
    detail = f"{steps:,} x {width:,}, dark {low:.3g} to bright {high:.3g}"
    detail += "" if finite.all() else ", cyan is not finite"
    reduced = "" if image.size == (steps, width) else f"averaged to {image.width} x {image.height}"
    return Drawn(void("img", src=url, alt=heat.name, class_="heat"), detail, reduced)


def _palette() -> bytes:
    stops = np.linspace(0, _LEVELS - 1, len(_DARK_TO_BRIGHT))
    ramps = [np.interp(range(_LEVELS), stops, each) for each in zip(*_DARK_TO_BRIGHT, strict=True)]
    return np.array(ramps, np.uint8).T.tobytes() + bytes(_NOT_FINITE)


def draw_turns(turns: SpeakerTurns) -> Drawn:
    lanes = []
    for speaker in range(min(turns.speakers, _MOST_SPEAKERS)):
        speaking = np.zeros(COLUMNS, bool)
        spans = turns.spans[turns.spans[:, 2] == speaker, :2] * (COLUMNS / max(1, turns.length))
        for start, stop in spans.tolist():
            speaking[math.floor(start) : math.ceil(stop)] = True
        edges = np.flatnonzero(np.diff(speaking, prepend=False, append=False)).reshape(-1, 2)
        path = element("path", d="".join(f"M{a} 0H{b}V1H{a}" for a, b in edges.tolist()))
        bars = element("svg", path, viewBox=f"0 0 {COLUMNS} 1", preserveAspectRatio="none")
        lanes.append(element("div", bars, element("span", f"speaker {speaker}"), class_="lane"))
    reduced = f"{_MOST_SPEAKERS} speakers drawn" if turns.speakers > _MOST_SPEAKERS else ""
    return Drawn(joined(*lanes), f"{turns.length:,} x {turns.speakers:,}", reduced)


def draw_numbers(numbers: Numbers) -> Drawn:
    values, unit = numbers.values, numbers.unit

    def spelled(value: Any) -> str:
        return str(value) if isinstance(value, int) and unit == 1 else f"{value * unit:.4g}"

    detail = f"{values.dtype if unit == 1 else 'floats'} {list(values.shape)}"
    if values.size > 1 and values.dtype.kind in "iuf":
        with np.errstate(all="ignore"):
            found = values.min(), values.max(), values.mean(dtype=np.float64)
        detail += ", from {} to {}, mean {}".format(*(spelled(each.item()) for each in found))
    first = list(map(spelled, values.flat[:_MOST_NUMBERS].tolist()))
    more = [f"… and {values.size - len(first):,} more"] if values.size > len(first) else []
    return Drawn(element("div", " ".join(first + more), class_="numbers"), detail)
