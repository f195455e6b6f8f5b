"""Files that hold more than their first header describes are never read in part."""

import io

import numpy as np
import pytest
import soundfile

from shardprep.codecs.audio import Segment, decode_audio, probe_audio
from shardprep.errors import BadInputError
from tests.codecs.audio.flac_streams import bits, packed, sealed
from tests.codecs.audio.sounds import encode, noise, on_bytes

ID3V1, ID3V2 = b"TAG" + bytes(125), b"ID3\4\0\0\0\0\1\0" + bytes(128)
FORMS = [
    *(("OGG", "VORBIS"), ("OGG", "OPUS"), ("MP3", None)),
    *(("FLAC", "PCM_16"), ("FLAC", "PCM_24"), ("WAV", "PCM_16"), ("WAV", "FLOAT")),
]
RATE_CODES = {0: (0, ""), 8000: (4, ""), 16000: (5, ""), 11025: (13, bits(11025, 16))}


def flac(rates, depth=16, declared=16000, body=None):
    """A frame of 192 samples at each rate. They are all 0.25, unless `body` gives their bytes."""
    info = bits(192, 16) * 2 + bits(0, 48) + bits(declared, 20) + "000" + bits(depth - 1, 5)
    data = b"fLaC\x80\0\0\x22" + packed(info + bits(192 * len(rates), 36)) + bytes(16)
    for number, rate in enumerate(rates):
        code, spelled = RATE_CODES[rate]
        head = packed(bits(0xFFF81, 20) + bits(code, 4) + bits(number, 16) + spelled)
        samples = body or packed(bits(1 << depth - 3, depth) * 192)
        data += sealed(sealed(head, 8, 7) + b"\2" + samples, 16, 0x8005)
    return data


def without_xing(data):
    return data[data.index(data[:2], 100) :]


@pytest.mark.parametrize(("form", "subtype"), FORMS)
def test_joined_files_are_rejected_as_several_streams(form, subtype, either_kernels):
    first, second = (encode(noise(frames), form, subtype) for frames in (8000, 9000))
    assert len(on_bytes(decode_audio, first).samples) == 8000
    for joined in (first + second, first + first):
        with pytest.raises(BadInputError, match="has several streams"):
            on_bytes(decode_audio, joined)


def test_joined_mp3s_are_noticed_whatever_lies_between_and_at_any_rates():
    low, high = (encode(noise(16000), "MP3", rate=rate) for rate in (16000, 44100))
    for joined in (ID3V2 + low + ID3V1 + ID3V2 + low, low + without_xing(low), low + high):
        with pytest.raises(BadInputError, match="has several streams"):
            on_bytes(decode_audio, joined)
    with pytest.raises(BadInputError):
        on_bytes(decode_audio, without_xing(low) + ID3V2 + without_xing(high))


@pytest.mark.parametrize(("form", "subtype"), FORMS[2:])
def test_a_tag_or_a_picture_after_the_audio_is_no_stream(form, subtype, either_kernels):
    data = encode(noise(), form, subtype)
    expected = on_bytes(decode_audio, data).samples
    for tail in (ID3V1, np.random.default_rng(0).bytes(200_000)):
        assert np.array_equal(on_bytes(decode_audio, data + tail).samples, expected)


@pytest.mark.parametrize("depth", [16, 24])
@pytest.mark.parametrize(
    "rates", [[16000, 8000, 8000], [16000, 11025, 16000], [0, 0, 8000], [8000, 8000]]
)
def test_a_flac_whose_rate_changes_is_rejected_with_both_rates(rates, depth, either_kernels):
    other = min(set(rates) - {0})
    for segment in (None, Segment(0, 0.01)):
        with pytest.raises(BadInputError, match=f"from 16000 Hz to {other} Hz"):
            on_bytes(decode_audio, flac(rates, depth), segment)


def test_one_rate_is_read_however_frames_spell_it_and_whatever_samples_look_like(either_kernels):
    lookalike = sealed(b"\xff\xf8\x14\0\0", 8, 7).ljust(384, b"\0")
    for data in (flac([0, 16000, 0], body=lookalike), flac([11025] * 3, declared=11025)):
        expected = soundfile.read(io.BytesIO(data), dtype="int16")[0]
        assert np.array_equal(on_bytes(decode_audio, data).samples, expected)


@pytest.mark.parametrize("depth", [12, 20, 32])
def test_a_flac_of_an_unusual_depth_is_rejected_by_its_depth(depth):
    for function in (probe_audio, decode_audio):
        with pytest.raises(BadInputError, match=f"{depth}-bit FLAC"):
            on_bytes(function, flac([16000], depth))
