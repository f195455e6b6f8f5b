"""Change the channels or the rate of decoded audio."""

import numpy as np

from shardprep.codecs.audio.samples import Audio, as_floats
from shardprep.errors import BadInputError

# A damaged header that says 1 Hz would otherwise turn a megabyte into many gigabytes.
_MAX_RATIO = 256


def to_mono(audio: Audio) -> Audio:
    """Return the mean of the channels, as floats. Mono audio is returned as it is."""
    if audio.samples.ndim == 1:
        return audio
    first, *others = as_floats(audio.samples).T
    mixed = first.copy()
    with np.errstate(all="ignore"):
        for channel in others:  # Several times faster than a mean along the short axis.
            mixed += channel
        mixed /= 1 + len(others)
    return Audio(mixed, audio.rate)


def resample(audio: Audio, rate: int) -> Audio:
    """Convert with soxr's HQ filter, in floats: integers would be clipped and dithered."""
    if rate == audio.rate:
        return audio
    if max(rate, audio.rate) > _MAX_RATIO * min(rate, audio.rate):
        raise BadInputError(f"{audio.rate} Hz is too far from {rate} Hz to resample")
    import soxr

    samples = soxr.resample(as_floats(audio.samples), audio.rate, rate, quality="HQ")
    if not len(samples):
        raise BadInputError(f"the audio is shorter than one sample at {rate} Hz")
    return Audio(np.ascontiguousarray(samples), rate)
