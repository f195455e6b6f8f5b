"""Draw each kind of panel as HTML: pictures, plots, sounds, tokens, numbers and text."""

from __future__ import annotations

import functools
import io
import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from shardprep.codecs.text.tokenizer import DEFINITION, Tokenizer, build_tokenizer
from shardprep.errors import DamagedDataError
from shardprep.interface.preview import (
    HeatMap,
    Numbers,
    Panel,
    Picture,
    Sound,
    SpeakerTurns,
    Text,
    Tokens,
)
from shardprep.showing.markup import Html, data_url, element, joined, shortened, void

_LONGEST_SIDE, _SHORTEST_SIDE = 1024, 64
_SMALL = 128
_LONGEST_TEXT = 2000

_COLUMNS = 800
_ROWS = 128
_MOST_SPEAKERS = 32
_MOST_NUMBERS = 48
_DARK_TO_BRIGHT = [(12, 10, 40), (84, 24, 120), (186, 54, 100), (246, 140, 50), (252, 250, 180)]
_NOT_FINITE = (0, 255, 255)
_LEVELS = 255

_PLAYABLE_RATES = range(8000, 96001)
_EXCERPT_RATE, _EXCERPT_SECONDS, _EXCERPT_BYTES_A_SECOND = 16000, 30, 6000
_MOST_WAVES = 4

_BYTES_A_TOKEN = 24
_FEWEST_SHOWN = 32
_LONGEST_TOKEN = 200
_LONGEST_CHARACTER = 4  # In tokens of one byte.

_UNFINISHED = "\ufffd"
"""This ends the text of ids that stop inside a character."""


def draw_panel(panel: Panel, vocabulary: Vocabulary, room: int) -> Drawn:
    """Draw a panel in about `room` bytes. It is exact if it fits, and else says what it lost."""
    match panel:
        case Picture():
            return _draw_picture(panel, room)
        case Sound():
            return _draw_sound(panel, room)
        case HeatMap():
            return _draw_heat_map(panel, room)
        case SpeakerTurns():
            return _draw_turns(panel)
        case Tokens():
            return _draw_tokens(panel, vocabulary, room)
        case Numbers():
            return _draw_numbers(panel)
        case Text(value=value):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            body = element("div", shortened(text, _LONGEST_TEXT), class_="text", dir="auto")
            return Drawn(body, reduced="only its start" if len(text) > _LONGEST_TEXT else "")


class Drawn(NamedTuple):
    """A panel as it appears on the page."""

    body: Html
    detail: str = ""
    """This tells its size, beside its name."""
    reduced: str = ""
    """This tells how it is less than what is stored."""


class Vocabulary:
    """Turns ids back into text, by the dataset's own copy of its tokenizer."""

    def __init__(self, assets: Mapping[str, bytes], label: str) -> None:
        self._assets = assets
        self._label = label

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer | None:
        if (definition := self._assets.get(DEFINITION)) is None:
            return None
        try:
            tokenizer = build_tokenizer(definition.decode())
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # A panic in the library is no Exception.
            cause = error.__cause__ or error
            raise DamagedDataError(
                f"{self._label} holds a tokenizer that cannot be read: {cause}.\n"
                "Install the tokenizers that prep info names, or prepare the dataset again."
            ) from error
        return tokenizer

    @functools.cached_property
    def special(self) -> set[int]:
        added = self._tokenizer.get_added_tokens_decoder() if self._tokenizer else {}
        return {number for number, token in added.items() if token.special}

    def token(self, number: int) -> str | None:
        tokenizer = self._tokenizer
        return tokenizer.id_to_token(number) if tokenizer and 0 <= number < 2**32 else None

    def text_after(self, before: Sequence[int], ids: Sequence[int]) -> str:
        """Return what `ids` add to a text. Spaces and word pieces depend on those `before`."""
        assert self._tokenizer
        decode = functools.partial(self._tokenizer.decode, skip_special_tokens=False)
        start, whole = decode(list(before)), decode([*before, *ids])
        return str(whole[len(start) :] if whole.startswith(start) else decode(list(ids)))


def encode_image(image: Image.Image, kind: str, **options: Any) -> bytes:
    encoded = io.BytesIO()
    image.save(encoded, kind, **options)
    return encoded.getvalue()


def _draw_picture(picture: Picture, room: int) -> Drawn:
    """Draw a picture as PNG if that fits, and else as a JPEG that does."""
    height, width = picture.pixels.shape[:2]
    url, reduced = _encode_picture(Image.fromarray(picture.pixels), room)
    small = "small" if max(height, width) <= _SMALL else None
    image = void("img", src=url, alt=picture.name, width=width, height=height, class_=small)
    body = element("div", image, *_outlines(picture), class_="picture")
    return Drawn(body, f"{width}x{height}", reduced)


def _encode_picture(image: Image.Image, room: int) -> tuple[str, str]:
    size, side = image.size, min(max(image.size), _LONGEST_SIDE)
    if side == max(size):
        data = encode_image(image, "PNG", compress_level=3)
        if len(data) <= room or side <= _SHORTEST_SIDE:
            return data_url("image/png", data), ""
    while True:
        image.thumbnail((side, side), Image.Resampling.LANCZOS)
        data = encode_image(image, "JPEG", quality=85)
        if len(data) <= room or side <= _SHORTEST_SIDE:
            smaller = "" if image.size == size else f" at {image.width}x{image.height}"
            return data_url("image/jpeg", data), f"as JPEG{smaller}"
        side = side * 3 // 4


def _outlines(picture: Picture) -> list[Html]:
    """Draw the grid and the frame over a picture, so that its pixels stay the stored ones."""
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


def _column_starts(length: int, most: int) -> NDArray[np.int64]:
    count = min(length, most)
    return np.arange(count) * length // count


def _draw_heat_map(heat: HeatMap, room: int) -> Drawn:
    steps, width = heat.values.shape
    rows = min(width, _ROWS)
    starts = _column_starts(steps, min(_COLUMNS, max(16, room // rows)))
    with np.errstate(all="ignore"):
        stretches = np.split(heat.values, starts[1:])
        means = np.stack([each.mean(0, dtype=np.float64) for each in stretches]) * heat.unit
        groups = np.split(means, _column_starts(width, rows)[1:], axis=1)
        means = np.stack([each.mean(1) for each in groups])[::-1]
        finite = np.isfinite(means)
        # One outlier, such as an MFCC's energy, would leave the rest one colour.
        low, high = np.percentile(means[finite], [1, 99]) if finite.any() else (0, 0)
        levels = np.nan_to_num((means - low) / (high - low or 1)).clip(0, 1) * (_LEVELS - 1)
    image = Image.fromarray(np.where(finite, levels, _LEVELS).astype(np.uint8))
    image.putpalette(_palette())
    url = data_url("image/png", encode_image(image, "PNG"))
    detail = f"{steps:,} x {width:,}, dark {low:.3g} to bright {high:.3g}"
    detail += "" if finite.all() else ", cyan is not finite"
    reduced = "" if image.size == (steps, width) else f"averaged to {image.width} x {image.height}"
    return Drawn(void("img", src=url, alt=heat.name, class_="heat"), detail, reduced)


def _palette() -> bytes:
    stops = np.linspace(0, _LEVELS - 1, len(_DARK_TO_BRIGHT))
    ramps = [np.interp(range(_LEVELS), stops, each) for each in zip(*_DARK_TO_BRIGHT, strict=True)]
    return np.array(ramps, np.uint8).T.tobytes() + bytes(_NOT_FINITE)


def _draw_turns(turns: SpeakerTurns) -> Drawn:
    lanes = []
    for speaker in range(min(turns.speakers, _MOST_SPEAKERS)):
        speaking = np.zeros(_COLUMNS, bool)
        spans = turns.spans[turns.spans[:, 2] == speaker, :2] * (_COLUMNS / max(1, turns.length))
        for start, stop in spans.tolist():
            speaking[math.floor(start) : math.ceil(stop)] = True
        edges = np.flatnonzero(np.diff(speaking, prepend=False, append=False)).reshape(-1, 2)
        path = element("path", d="".join(f"M{a} 0H{b}V1H{a}" for a, b in edges.tolist()))
        bars = element("svg", path, viewBox=f"0 0 {_COLUMNS} 1", preserveAspectRatio="none")
        lanes.append(element("div", bars, element("span", f"speaker {speaker}"), class_="lane"))
    reduced = f"{_MOST_SPEAKERS} speakers drawn" if turns.speakers > _MOST_SPEAKERS else ""
    return Drawn(joined(*lanes), f"{turns.length:,} x {turns.speakers:,}", reduced)


def _draw_numbers(numbers: Numbers) -> Drawn:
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


def _draw_sound(sound: Sound, room: int) -> Drawn:
    """Draw the waveforms, and a player with the whole sound or an excerpt."""
    samples = sound.samples.reshape(len(sound.samples), -1)
    channels = samples.shape[1]
    detail = [f"{len(samples) / sound.rate:,.2f} s at {sound.rate:,} Hz"]
    detail += [f"{channels} channels"] if channels > 1 else []
    reduced = [f"{_MOST_WAVES} channels drawn"] if channels > _MOST_WAVES else []
    waves, peak = _waves(samples[:, :_MOST_WAVES])
    detail.append(f"peak {peak:.2g}")
    url, how = _encode_sound(samples, sound.rate, room)
    player = element("audio", controls="", preload="metadata", src=url)
    reduced += [how] if how else []
    return Drawn(joined(*waves, player), ", ".join(detail), " and ".join(reduced))


def _floats(samples: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        floats = np.nan_to_num(samples.astype(np.float32), posinf=1, neginf=-1)
    return floats / np.float32(32768 if samples.dtype == np.int16 else 1)


def _waves(samples: NDArray[Any]) -> tuple[list[Html], float]:
    """Draw each column's lowest and highest sample, scaled to the peak, and return that too."""
    starts = _column_starts(len(samples), _COLUMNS)
    lows, highs = (_floats(end.reduceat(samples, starts)) for end in (np.fmin, np.fmax))
    peak = float(max(highs.max(), -lows.min()))
    waves = []
    for low, high in zip(lows.T, highs.T, strict=True):
        tops, bottoms = (np.rint(50 - each / (peak or 1) * 48).astype(int) for each in (high, low))
        bars = zip(tops.tolist(), (bottoms + 1).tolist(), strict=True)
        path = "".join(f"M{x} {top}h1V{bottom}h-1" for x, (top, bottom) in enumerate(bars))
        box = {"viewBox": f"0 0 {len(starts)} 100", "preserveAspectRatio": "none"}
        waves.append(element("svg", element("path", d=path), class_="wave", **box))
    return waves, peak


def _encode_sound(samples: NDArray[Any], rate: int, room: int) -> tuple[str, str]:
    import soundfile
    import soxr

    def encode(audio: NDArray[Any], rate: int, kind: str) -> bytes:
        encoded = io.BytesIO()
        soundfile.write(encoded, audio, rate, format=kind)
        return encoded.getvalue()

    def within_range(audio: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(audio / max(1.0, float(np.abs(audio).max())))

    # FLAC takes about a byte a sample.
    if samples.size <= 2 * room and samples.shape[1] <= 2 and rate in _PLAYABLE_RATES:
        whole = samples if samples.dtype == np.int16 else within_range(_floats(samples))
        if len(data := encode(whole, rate, "FLAC")) <= room:
            return data_url("audio/flac", data), ""
    seconds = min(_EXCERPT_SECONDS, max(1, room // _EXCERPT_BYTES_A_SECOND))
    mono = within_range(_floats(samples[: seconds * rate])).mean(1)
    mono = np.append(soxr.resample(mono, rate, _EXCERPT_RATE), np.float32(0))  # Never empty.
    kind = "MP3" if "MP3" in soundfile.available_formats() else "OGG"
    url = data_url(
        "audio/mpeg" if kind == "MP3" else "audio/ogg", encode(mono, _EXCERPT_RATE, kind)
    )
    played = f"only its first {seconds} s" if len(samples) > seconds * rate else "it"
    return url, f"the player has {played} as 16 kHz mono {kind}"


def _draw_tokens(tokens: Tokens, vocabulary: Vocabulary, room: int) -> Drawn:
    """Draw decoded tokens, and mark the special ones, those with loss, and the cut."""
    ids: list[int] = tokens.ids.tolist()
    loss = [False] * len(ids) if tokens.loss is None else tokens.loss.tolist()
    special = {*vocabulary.special, *tokens.special, *tokens.added}
    cut = tokens.cut_at if tokens.truncated else None

    def spelled(span: range) -> Html:
        first = ids[span.start]
        name = tokens.added.get(first) or vocabulary.token(first)
        if name is None or first in special:
            count = [element("small", f" x{len(span):,}")] if len(span) > 1 else []
            return element("b", shortened(name or str(first), _LONGEST_TOKEN), *count, title=first)
        own = ids[span.start : span.stop]
        text = vocabulary.text_after(context(span.start), own).replace("\n", "↵")
        return element("i", shortened(text, _LONGEST_TOKEN), title=" ".join(map(str, own)))

    def context(at: int) -> list[int]:
        """Find the nearest earlier token of whole characters. A stray byte spoils the next."""
        for number in reversed(ids[max(0, at - 2 * _LONGEST_CHARACTER) : at]):
            if vocabulary.token(number) and _UNFINISHED not in vocabulary.text_after([], [number]):
                return [number]
        return []

    def continues(span: range) -> bool:
        """Tell whether the next token continues this run of special ones, or this character."""
        first, following = ids[span.start], ids[span.stop]
        if span.stop == cut or loss[span.stop] != loss[span.start]:
            return False
        if special & {first, following} or None in map(vocabulary.token, (first, following)):
            return first == following
        own = ids[span.start : span.stop]
        return len(own) < 4 * _LONGEST_CHARACTER and vocabulary.text_after([], own).endswith(
            _UNFINISHED
        )

    def spans() -> Iterator[range]:
        start = 0
        for stop in range(1, len(ids) + 1):
            if stop == len(ids) or not continues(range(start, stop)):
                yield range(start, stop)
                start = stop

    every, half = list(spans()), max(_FEWEST_SHOWN, room // _BYTES_A_TOKEN) // 2
    hidden = range(every[half].start, every[-half].start) if len(every) > 2 * half else range(0)
    pieces = [(s.start, loss[s.start], spelled(s)) for s in every if s.start not in hidden]
    if hidden:
        pieces.append((hidden.start, False, element("em", f"… {len(hidden):,} not shown …")))
    if cut is not None:
        pieces.insert(0, (cut, False, element("s", f"cut: {tokens.truncated:,} more")))
    pieces.sort(key=lambda piece: piece[0])
    runs = [
        element("mark" if learnt else "span", *(piece[2] for piece in run))
        for learnt, run in itertools.groupby(pieces, lambda piece: piece[1])
    ]
    detail = f"{len(ids):,} token{'' if len(ids) == 1 else 's'}"
    detail += "" if tokens.loss is None else f", {sum(loss):,} with loss (green)"
    reduced = "without its middle" if hidden else ""
    return Drawn(element("div", *runs, class_="tokens"), detail, reduced)
