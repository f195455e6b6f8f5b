import numpy as np
import pytest

from shardprep.codecs.audio import Audio, Segment, cut, resample, to_mono
from shardprep.errors import BadInputError

RAMP = Audio(np.arange(48000, dtype=np.float32), 16000)


@pytest.mark.parametrize(
    ("start", "end", "first", "stop"),
    [(2.01, 2.5, 32160, 40000), (0, 2.01, 0, 32160), (1, -1, 16000, 48000), (0, 3.49, 0, 48000)],
)
def test_times_round_to_the_nearest_sample_and_a_small_overshoot_is_clamped(
    start, end, first, stop
):
    assert np.array_equal(cut(RAMP, Segment(start, end, None)).samples, np.arange(first, stop))


@pytest.mark.parametrize(
    ("segment", "reason"),
    [
        (Segment(0, 3.5), "ends beyond the recording, which lasts 3 s"),
        (Segment(3, -1), "starts beyond"),
        (Segment(2, 1), "ends before it starts"),
        (Segment(1, 1.00001), "is empty"),
        (Segment(-0.1, 1), "starts before"),
        (Segment(0, float("nan")), "not finite"),
        (Segment(0, 1e308), "not finite"),
        (Segment(0, 1, 1), "channel 1, but the recording has 1"),
        (Segment(0, 1, -1), "channel -1"),
    ],
)
def test_an_impossible_segment_is_rejected(segment, reason):
    with pytest.raises(BadInputError, match=reason):
        cut(RAMP, segment)


def test_a_segment_can_choose_a_channel():
    samples = cut(Audio(np.arange(8).reshape(4, 2), 1), Segment(1, 3, 1)).samples
    assert samples.tolist() == [3, 5]
    assert samples.flags.c_contiguous


def test_mixing_down_neither_overflows_nor_rounds():
    stereo = Audio(np.array([[32767, 32767], [0, 1]], np.int16), 8000)
    assert to_mono(stereo).samples.tolist() == [32767 / 32768, 0.5 / 32768]
    assert to_mono(RAMP) is RAMP


def test_resampling_keeps_a_tone_and_repeats_exactly():
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate) / rate)[:, None] * [0.5, 0.25]

    audio = Audio(np.round(tone(22050) * 32768).astype(np.int16), 22050)
    samples, rate = resample(audio, 16000)
    assert (rate, samples.dtype, samples.shape) == (16000, np.float32, (16000, 2))
    assert np.abs(samples - tone(16000))[200:-200].max() < 1e-4
    assert np.array_equal(samples, resample(audio, 16000).samples)
    assert resample(audio, 22050) is audio


def test_an_absurd_rate_is_rejected_before_it_fills_the_memory():
    with pytest.raises(BadInputError, match="1 Hz is too far"):
        resample(Audio(RAMP.samples, 1), 16000)
