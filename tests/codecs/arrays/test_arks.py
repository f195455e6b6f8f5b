import base64
import json
import os
import pickle
import sys
from contextlib import suppress

import numpy as np
import pytest

import shardprep
from shardprep.codecs.arrays.ark import is_ark, list_ark, probe_ark, read_ark
from shardprep.errors import BadInputError, OptionError, SourceError
from shardprep.interface import Survey
from shardprep.sources.kaldi.model import parse_ark_entry
from tests.codecs.audio.sounds import damaged, encode, on_bytes, on_file, saved

kaldiio = pytest.importorskip("kaldiio")

MATRIX = np.random.default_rng(0).normal(size=(12, 4)).astype(np.float32)
PCM = np.arange(-300, 300, dtype=np.int16)
ARRAYS = [
    (MATRIX, {}),
    (MATRIX.astype(np.float64), {}),
    (MATRIX[0], {}),
    (PCM.astype(np.int32), {}),
    *((MATRIX, {"compression_method": method}) for method in (2, 3, 5)),
    (MATRIX, {"text": True}),
    (MATRIX[0], {"text": True}),
    (MATRIX, {"write_function": "numpy"}),
]
SOUNDS = [
    ((8000, PCM), {}),
    ((8000, PCM), {"write_function": "soundfile", "write_kwargs": {"format": "flac"}}),
]


def objects_in(path):
    return on_file(lambda ark: list(list_ark(ark, path)), path)


def write_ark(folder, value, **options):
    path, scp = str(folder / "a.ark"), folder / "a.scp"
    kaldiio.save_ark(path, {"one": value, "twö": value}, scp=str(scp), **options)
    return path, dict(line.split(maxsplit=1) for line in scp.read_text().splitlines())


@pytest.mark.parametrize(("array", "options"), ARRAYS)
def test_arrays_equal_kaldiios_with_or_without_a_table(tmp_path, array, options):
    path, table = write_ark(tmp_path, array, **options)
    assert on_file(is_ark, path)
    assert not on_file(is_ark, str(tmp_path / "a.scp"))
    for (key, offset, size), (name, entry) in zip(objects_in(path), table.items(), strict=True):
        assert (key, (path, offset, None)) == (name, parse_ark_entry(entry))
        expected = kaldiio.load_mat(entry)
        printed = (tmp_path / "a.ark").read_bytes()[offset : offset + size]
        for got in (on_file(read_ark, path, offset, None), on_bytes(read_ark, printed)):
            assert np.array_equal(got, expected)
            assert (got.dtype, got.flags.c_contiguous) == (expected.dtype, True)
        estimate, rate = on_file(probe_ark, path, offset)
        assert rate is None
        assert expected.nbytes <= estimate < 6 * expected.nbytes


@pytest.mark.parametrize(("value", "options"), SOUNDS)
def test_audio_in_an_ark_is_exact_and_keeps_its_rate(tmp_path, value, options):
    path, _ = write_ark(tmp_path, value, **options)
    offsets = [offset for _, offset, _ in objects_in(path)]
    assert (on_file(is_ark, path), len(offsets)) == (True, 2)
    for offset in offsets:
        samples, rate = on_file(read_ark, path, offset, None)
        assert (samples.tolist(), rate) == (PCM.tolist(), 8000)
        assert on_file(probe_ark, path, offset) == (PCM.nbytes, 8000)
        assert on_file(read_ark, path, offset, "1:2").samples.tolist() == [-299, -298]


@pytest.mark.parametrize("form", ["WAV", "FLAC", "NIST"])
def test_a_whole_audio_file_needs_no_offset(tmp_path, form):
    path = saved(tmp_path, encode(PCM, form))
    for audio in (on_file(read_ark, path, None, None), on_file(read_ark, path, None, None)):
        assert np.array_equal(audio.samples, PCM)
    assert on_file(probe_ark, path, None) == (PCM.nbytes, 8000)


def test_bare_flacs_are_read_by_offset_but_never_listed_in_part(tmp_path):
    entry = b"a " + encode(PCM, "FLAC")
    path = saved(tmp_path, entry * 2)
    for offset in (2, len(entry) + 2):
        assert np.array_equal(on_file(read_ark, path, offset, None).samples, PCM)
    with pytest.raises(SourceError, match="does not declare where it ends"):
        objects_in(path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.ark", ("a.ark", None, None)),
        ("c:d/a[1].ark:12[3:4,:]", ("c:d/a[1].ark", 12, "3:4,:")),
        ("take[two]", ("take[two]", None, None)),
        ("a.mat[0:1]", ("a.mat", None, "0:1")),
    ],
)
def test_an_entry_splits_into_path_offset_and_ranges(text, expected):
    assert parse_ark_entry(text) == expected


def test_ranges_include_both_ends_and_must_select_something(tmp_path):
    path, _ = write_ark(tmp_path, MATRIX)
    assert np.array_equal(on_file(read_ark, path, 4, "0:0"), MATRIX[:1])
    assert np.array_equal(on_file(read_ark, path, 4, "10:14,1:2"), MATRIX[10:, 1:3])
    assert np.array_equal(on_file(read_ark, path, 4, ":,3:3"), MATRIX[:, 3:])
    for ranges in ("3:2", "12:13", "10:15", "0:1,0:4", "-1:2", "1:2,1:2,1:2"):
        with pytest.raises(BadInputError, match="the range"):
            on_file(read_ark, path, 4, ranges)


@pytest.mark.parametrize(
    ("text", "values", "dtype"),
    [
        (b" [ 1 1 1 0.5 ]\n", [1, 1, 1, 0.5], "float32"),
        (b" [ 1 1e2 -inf ]", [1, 100, -np.inf], "float32"),
        (b" [\r\n 1 2\r\n 3 4 ]\r\n", [[1, 2], [3, 4]], "float32"),
        (b"2 1 -1 \n", [2, 1, -1], "int32"),
        (b"7", [7], "int32"),
        (b"3000000000\n", [3000000000], "int64"),
        (b"\n", [], "int32"),
    ],
)
def test_text_is_integers_only_if_every_number_is(text, values, dtype):
    array = on_bytes(read_ark, text)
    assert (array.tolist(), array.dtype) == (values, dtype)


@pytest.mark.parametrize(
    "line",
    [b"a AUDIO/a.wav", b"a NPY/a.ark:3", b"a 1.ark:2", b"a [ -f x ] && cat x |", b"a inf.wav", b""],
)
def test_a_table_is_never_taken_for_an_ark(tmp_path, line):
    assert not on_file(is_ark, saved(tmp_path, line + b"\n"))


def test_an_empty_alignment_does_not_swallow_the_next(tmp_path):
    path = saved(tmp_path, b"a \nb\nc 1 2\n\n")
    assert on_file(is_ark, path)
    got = {
        key: on_file(read_ark, path, offset, None).tolist() for key, offset, _ in objects_in(path)
    }
    assert got == {"a": [], "b": [], "c": [1, 2]}


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"PKL" + pickle.dumps(MATRIX), "pickle, which is never loaded"),
        (b"\0BFM \4\xff\xff\xff\x7f\4\xff\xff\xff\x7f", "cut short"),
        (b"\0B\4\xff\xff\xff\xff", "damaged"),
        (b" [ 1 2", "never closed"),
        (b" [\n 1 2\n 3 ]", "differ in length"),
        (b" [ 1 x ]", "not numbers"),
        (b"words", "no Kaldi object starts at offset 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_object_is_rejected(data, reason):
    with pytest.raises(BadInputError, match=reason):
        on_bytes(read_ark, data)


def test_a_cut_ark_is_an_error_that_names_the_place(tmp_path):
    path, _ = write_ark(tmp_path, MATRIX)
    os.truncate(path, os.path.getsize(path) - 1)
    with pytest.raises(SourceError, match=r"a\.ark byte 216 \(key twö\): .* cut short"):
        objects_in(path)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("value", "options"), ARRAYS + SOUNDS)
def test_damage_raises_nothing_but_our_errors(tmp_path, value, options):
    write_ark(tmp_path, value, **options)
    for data in damaged((tmp_path / "a.ark").read_bytes(), 30, reach=30):
        path = saved(tmp_path, data)
        with suppress(SourceError):
            assert all(offset + size <= len(data) for _, offset, size in objects_in(path))
        with suppress(BadInputError):
            on_file(read_ark, path, 4, None)


def test_no_more_arks_stay_open_than_allowed(tmp_path):
    lines = [f"u{n} {saved(tmp_path, b'a %d' % (n % 6), str(n % 6))}:2" for n in range(7)]
    table = saved(tmp_path, "\n".join(lines).encode(), "scp")
    recipe, survey = shardprep.Speech(data=f"{table},x,kaldi_ark", max_open_files=2), Survey()
    inputs = list(recipe.scan("", survey))
    encoder, before = recipe.encoder("", survey), len(os.listdir("/dev/fd"))
    assert [next(encoder(item)).arrays["x"].item() for item in inputs] == [*range(6), 0]
    assert len(os.listdir("/dev/fd")) <= before + 2


def test_without_kaldiio_the_error_says_how_to_install_it(tmp_path, monkeypatch):
    path, _ = write_ark(tmp_path, MATRIX)
    monkeypatch.setitem(sys.modules, "kaldiio.matio", None)
    with pytest.raises(OptionError, match=r"pip install kaldiio"):
        on_file(read_ark, path, 4, None)


def test_golden_arks_decode_to_their_recorded_values(external):
    cases = json.loads((external / "golden/speech.json").read_text())["ark"]
    assert cases
    for case in cases:
        got = on_bytes(read_ark, base64.b64decode(case["ark_base64"])[case["offset"] :])
        assert got.dtype == case["decoded"]["dtype"]
        tolerance = 1e-4 if case["kind"].startswith("CM") else 0
        np.testing.assert_allclose(got, case["decoded"]["values"], rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", ["ali", "ali_ascii", "conf_ascii", "feats_ascii", "feats"])
def test_arks_written_by_kaldi_agree_in_text_and_binary(external, name):
    folder = external / "data/speech/arks"
    expected = dict(kaldiio.load_ark(str(folder / f"{name.removesuffix('_ascii')}.ark")))
    path = str(folder / f"{name}.ark")
    listed = objects_in(path)
    assert on_file(is_ark, path)
    assert len(listed) > 1
    for key, offset, _ in listed:
        got = on_file(read_ark, path, offset, None)
        assert got.dtype == expected[key].dtype
        np.testing.assert_allclose(got, expected[key], rtol=1e-6)
