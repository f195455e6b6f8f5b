"""Waveforms, and audio that a browser plays."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardprep.interface.preview import Sound
from shardprep.showing.markup import Drawn, Html, data_url, element, joined
from shardprep.showing.plots import COLUMNS, column_starts

_PLAYABLE_RATES = range(8000, 96001)
_EXCERPT_RATE, _EXCERPT_SECONDS, _EXCERPT_BYTES_A_SECOND = 16000, 30, 6000
_MOST_WAVES = 4


def draw_sound(sound: Sound, room: int) -> Drawn:
    samples = sound.samples.reshape(len(sound.samples), -1)
    channels = samples.shape[1]
    detail = [f"{len(samples) / sound.rate:,.2f} s at {sound.rate:,} Hz"]
    detail += [f"{channels} channels"] if channels > 1 else []
    reduced = [f"{_MOST_WAVES} channels drawn"] if channels > _MOST_WAVES else []
    waves, peak = _waves(samples[:, :_MOST_WAVES])
    detail.append(f"peak {peak:.2g}")
    url, how = _encoded(samples, sound.rate, room)
    player = element("audio", controls="", preload="metadata", src=url)
    reduced += [how] if how else []
    return Drawn(joined(*waves, player), ", ".join(detail), " and ".join(reduced))


def _floats(samples: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        floats = np.nan_to_num(samples.astype(np.float32), posinf=1, neginf=-1)
    return floats / np.float32(32768 if samples.dtype == np.int16 else 1)


def _waves(samples: NDArray[Any]) -> tuple[list[Html], float]:
    """The lowest and highest sample of each column, scaled to the peak."""
    starts = column_starts(len(samples), COLUMNS)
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


def _encoded(samples: NDArray[Any], rate: int, room: int) -> tuple[str, str]:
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
