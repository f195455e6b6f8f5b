import errno
import os
import struct
import subprocess
import sys
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
import soundfile

from shardprep.codecs.audio import (
    Segment,
    as_floats,
    cut,
    decode_audio,
    is_audio_file,
    library_versions,
    probe_audio,
)
from shardprep.errors import BadInputError
from tests.codecs.audio.sounds import (
    damaged,
    encode,
    flac_declaring,
    noise,
    on_bytes,
    on_file,
    saved,
)

ENCODINGS = [
    ("WAV", "PCM_16", "int16", True),
    ("WAV", "PCM_U8", "int16", True),
    ("WAV", "ULAW", "int16", True),
    ("WAV", "ALAW", "int16", True),
    ("WAV", "PCM_24", "float32", True),
    ("WAV", "PCM_32", "float64", True),
    ("WAV", "FLOAT", "float32", True),
    ("WAV", "DOUBLE", "float64", True),
    ("WAV", "IMA_ADPCM", "float32", False),
    ("WAVEX", "PCM_16", "int16", True),
    ("RF64", "PCM_16", "int16", True),
    ("W64", "PCM_16", "int16", True),
    ("FLAC", "PCM_S8", "int16", True),
    ("FLAC", "PCM_16", "int16", True),
    ("FLAC", "PCM_24", "float32", True),
    ("NIST", "PCM_16", "int16", True),
    ("AIFF", "PCM_16", "int16", True),
    ("AU", "ULAW", "int16", True),
    ("CAF", "PCM_16", "int16", True),
    ("OGG", "VORBIS", "float32", False),
    ("OGG", "OPUS", "float32", False),
    ("MP3", "MPEG_LAYER_III", "float32", False),
]
FORMS = [encoding[:2] for encoding in ENCODINGS]


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize(("form", "subtype", "dtype", "seekable"), ENCODINGS)
def test_samples_equal_soundfiles_whole_or_in_part(
    tmp_path, form, subtype, dtype, seekable, channels
):
    data = encode(noise(8000, channels), form, subtype)
    path = saved(tmp_path, data)
    expected, _ = soundfile.read(path)
    for audio in (on_file(decode_audio, path), on_bytes(decode_audio, data)):
        assert (audio.rate, audio.samples.dtype) == (8000, dtype)
        assert audio.samples.flags.c_contiguous
        assert np.array_equal(as_floats(audio.samples), expected)
    assert on_file(probe_audio, path) == (
        8000,
        channels,
        len(expected),
        np.dtype(dtype).itemsize,
        seekable,
    )
    for segment in (Segment(0.6, 0.7, None), Segment(0.9, -1, channels - 1)):
        assert np.array_equal(
            on_file(decode_audio, path, segment).samples, cut(audio, segment).samples
        )


def test_big_endian_wav_is_read():
    samples = np.arange(-5, 5, dtype=np.int16)
    assert np.array_equal(on_bytes(decode_audio, encode(samples, endian="BIG")).samples, samples)


def test_peaks_above_one_are_kept():
    data = encode(np.array([2.5, -3.0]), subtype="FLOAT")
    assert on_bytes(decode_audio, data).samples.tolist() == [2.5, -3.0]


@pytest.mark.parametrize(("form", "subtype"), FORMS)
def test_a_file_cut_short_is_rejected_quietly_with_both_lengths(form, subtype, capfd):
    data = encode(noise(), form, subtype)
    with pytest.raises(BadInputError, match=r"declares \d+ .*, but it holds \d+$"):
        on_bytes(decode_audio, data[: len(data) * 4 // 5])
    os.write(2, b"still open")
    assert capfd.readouterr().err == "still open"


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT", "ULAW"])
@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000])
def test_a_wav_from_a_pipe_gives_all_its_samples(tmp_path, subtype, size):
    whole = encode(noise(), subtype=subtype)
    data = bytearray(whole)
    for at in (4, whole.index(b"data") + 4):
        struct.pack_into("<I", data, at, size)
    path = saved(tmp_path, data)
    assert on_file(probe_audio, path).frames == 8000
    for audio in (on_bytes(decode_audio, bytes(data)), on_file(decode_audio, path)):
        assert np.array_equal(audio.samples, on_bytes(decode_audio, whole).samples)


def test_an_mp3_without_a_length_is_never_shortened_in_silence():
    def headless(samples):
        data = encode(samples, "MP3", rate=16000)
        return data[data.index(data[:2], 100) :]

    # The length is guessed from the size of the first frame.
    assert len(on_bytes(decode_audio, headless(np.r_[np.zeros(16000), noise()])).samples) >= 24000
    with pytest.raises(BadInputError, match=r"only \d+ of its \d+ samples"):
        on_bytes(decode_audio, headless(np.r_[noise(), np.zeros(16000)]))


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_an_mp3_without_a_length_that_ends_inside_a_frame_is_rejected(rate):
    data = encode(np.r_[np.zeros(rate), noise()], "MP3", rate=rate)
    data = data[data.index(data[:2], 100) :]
    assert len(on_bytes(decode_audio, data + b"TAG" + bytes(125)).samples) >= rate + 8000
    with pytest.raises(BadInputError, match=r"cut short: .* bytes in the last frame"):
        on_bytes(decode_audio, data[:-20])


def test_a_flac_from_a_pipe_gives_all_its_samples(tmp_path):
    path = saved(tmp_path, flac_declaring(0))
    assert not on_file(probe_audio, path).seekable
    assert np.array_equal(
        on_file(decode_audio, path).samples, on_bytes(decode_audio, flac_declaring(8000)).samples
    )


def test_a_declared_length_is_not_allocated_on_trust():
    data = flac_declaring(1 << 29)
    tracemalloc.start()
    try:
        with pytest.raises(BadInputError, match=f"declares {1 << 29} samples, but it holds 8000"):
            on_bytes(decode_audio, data)
        assert tracemalloc.get_traced_memory()[1] < 1 << 23
    finally:
        tracemalloc.stop()


def test_audio_that_compresses_very_well_is_read_whole():
    samples = np.repeat(np.arange(4, dtype=np.int16), 1 << 17)
    assert np.array_equal(on_bytes(decode_audio, encode(samples, "FLAC")).samples, samples)


def test_tags_around_the_samples_are_not_taken_for_samples():
    plain = encode(noise())
    tag = b"LIST" + struct.pack("<I", 1001) + b"x" * 1001 + b"\0"
    tagged = plain[:36] + tag + plain[36:] + tag
    assert np.array_equal(
        on_bytes(decode_audio, tagged).samples, on_bytes(decode_audio, plain).samples
    )
    with pytest.raises(BadInputError, match="holds no samples"):
        on_bytes(decode_audio, encode(noise(0)) + tag)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "the file is empty"),
        (b"<html>Not found</html>" * 9, "it is not audio in a known format"),
        (b"\0\0\0\x20ftypM4A " + bytes(99), r"MP4 \(M4A\) audio is not supported"),
        (b"NIST_1A\n 1024\nsample_coding -s26 pcm,embedded-shorten-v2.00\n", "sph2pipe"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
@pytest.mark.parametrize("name", ["a.wav", "a.mp3"])
def test_what_is_not_audio_is_rejected_with_a_reason(tmp_path, data, reason, name, capfd):
    for function in (probe_audio, decode_audio):
        with pytest.raises(BadInputError, match=reason):
            on_file(function, saved(tmp_path, data, name))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(("form", "subtype"), FORMS)
def test_damage_raises_nothing_but_rejections_and_leaks_nothing(tmp_path, form, subtype, capfd):
    before = len(os.listdir("/dev/fd"))
    for data in damaged(encode(noise(600), form, subtype), 25):
        with suppress(BadInputError):
            assert len(on_bytes(decode_audio, data).samples)
        with suppress(BadInputError):
            assert on_file(probe_audio, saved(tmp_path, data)).rate > 0
    assert len(os.listdir("/dev/fd")) <= before
    assert capfd.readouterr().err == ""


def test_a_failing_disk_is_not_blamed_on_the_data(tmp_path, monkeypatch):
    path = saved(tmp_path, encode(noise(), "FLAC")[:9000])
    pread = os.pread

    def fail_past_the_header(descriptor, count, offset):
        if offset + count > 4096:
            raise OSError(errno.EIO, "bad sector")
        return pread(descriptor, count, offset)

    monkeypatch.setattr(os, "pread", fail_past_the_header)
    with pytest.raises(OSError, match="bad sector"):
        on_file(decode_audio, path)
    with pytest.raises(FileNotFoundError):
        on_file(decode_audio, path + ".gone")


def test_bytes_are_decoded_on_systems_without_files_in_memory(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert on_bytes(decode_audio, encode(noise(), "FLAC")).samples.shape == (8000,)


def test_formats_that_cannot_be_decoded_still_count_as_audio():
    assert all(map(is_audio_file, ["a.WAV", "b/c.flac", "d.m4a", "e.wma"]))
    assert not any(map(is_audio_file, ["a.txt", "wav", "wav.scp"]))


def test_soxr_is_recorded_only_when_it_is_used():
    assert set(library_versions(False)) == {"soundfile", "libsndfile"}
    assert set(library_versions(True)) == {"soundfile", "libsndfile", "soxr"}


def test_heavy_libraries_are_imported_only_when_needed():
    code = (
        "import sys, shardprep.codecs.arrays.ark, shardprep.codecs.arrays.hdf5;"
        "print(*{'torch', 'h5py', 'kaldiio', 'soxr'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


def test_real_recordings_equal_soundfiles(external):
    speech = external / "data/speech"
    paths = [*speech.glob("formats/*"), speech / "ami-rttm/dev00.wav"]
    assert len(paths) > 5
    for path in paths:
        expected, rate = soundfile.read(path, dtype="float32")
        audio = on_file(decode_audio, str(path))
        assert audio.rate == on_file(probe_audio, str(path)).rate == rate
        assert np.array_equal(as_floats(audio.samples), expected), path.name
