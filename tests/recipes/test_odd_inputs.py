"""Inputs that are easily misread, from the command to what it says and stores."""

import tarfile
import unicodedata
from unittest import mock

import numpy as np
import pytest
import soundfile
from PIL import Image

import shardprep
from shardprep.sources import stamps
from tests.commands import contents, prep, rejections
from tests.recipes.patches.frames import run, write_frames


def composed(text):
    return unicodedata.normalize("NFC", text)


def decomposed(text):
    return unicodedata.normalize("NFD", text)


def picture(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (16, 16)).save(path)


def prepare(source, out, recipe="naflex", **options):
    return shardprep.prepare(recipe, source, out, workers=1, **options)


@pytest.mark.parametrize("root", ["files", "files.tar"])
def test_a_manifest_finds_names_that_differ_only_in_unicode_form(tmp_path, root):
    stored = [decomposed("é.png"), composed("한.png"), composed("ü/") + decomposed("é.png")]
    for name in stored:
        picture(tmp_path / "files" / name)
    with tarfile.open(tmp_path / "files.tar", "w") as tar:
        tar.add(tmp_path / "files", ".")
    names = [form(name) for name in stored for form in (composed, decomposed)]
    lines = ["image_path", *names, composed("ü\\é.png"), "è.png"]
    (tmp_path / "m.csv").write_text("\n".join(lines), "utf-8")
    assert prepare(tmp_path / "m.csv", tmp_path / "out", data_root=tmp_path / root).samples == 7
    assert [each["reason"] for each in rejections(tmp_path / "out")] == [
        "è.png: the file does not exist"
    ]


def test_a_kaldi_table_finds_them_under_either_root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    for path in ("é.wav", "data/ü.wav"):
        soundfile.write(decomposed(path), np.zeros(800), 8000)
    (tmp_path / "data/wav.scp").write_text(composed("a é.wav\nb ü.wav\n"), "utf-8")
    assert prepare("data", "out", "speech").samples == 2


def test_a_dataset_reruns_although_its_rejected_inputs_have_become_readable(tmp_path):
    for name in ("a.png", decomposed("é.png")):
        picture(tmp_path / name)
    source, out = tmp_path / "m.csv", tmp_path / "out"
    source.write_text(composed("image_path\na.png\né.png\n"), "utf-8")
    with mock.patch.object(stamps, "_respelled", return_value=None):  # As the first release did.
        assert prepare(source, out).rejected == 1
    before = contents(out)
    (out / "shard-000000.tar").unlink()
    assert "stay rejected" in prepare(source, out).warnings[0]
    assert contents(out) == before
    assert prepare(source, out, append=True).added == 1


@pytest.mark.parametrize(
    ("later", "again"),
    [
        ("image_path,n,note\na.png,1,x\nb.png,2,y\nc.png,3,z\n", 2),
        ("image_path,n,id\na.png,1,x\nb.png,2,y\n", 2),
        ("image_path,n\nb.png,2\na.png,1\nc.png,3\n", 0),
        ("image_path,n\na.png,9\na.png,1\nb.png,2\n", 0),
    ],
)
def test_an_append_warns_of_files_that_come_again_in_changed_rows(tmp_path, later, again):
    for name in "abc":
        picture(tmp_path / f"{name}.png")
    source, out = tmp_path / "m.csv", tmp_path / "out"
    source.write_text("image_path,n\na.png,1\nb.png,2\n")
    prepare(source, out)
    source.write_text(later)
    warnings = prepare(source, out, append=True).warnings
    start = f"{again} of the new inputs name files that are in the dataset already"
    assert [each.startswith(start) for each in warnings] == [True] * bool(again)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_mask_of_labels_is_rejected_with_flags_that_keep_its_patches(tmp_path, dtype):
    root = write_frames(tmp_path / "frames", [(20, 20)] * 2)
    Image.fromarray(np.ones((20, 20), dtype)).save(root / "mask/1.png")
    [reason] = run(root)[1].values()
    assert reason.startswith("its mask's values")
    assert ("--no-scale-16bit" in reason) == (dtype == np.uint16)
    dataset, _ = run(root, "kept", threshold=0, scale_16bit=dtype == np.uint8)
    assert sum(each.startswith("1") for each in dataset.ids()) == 4


@pytest.mark.parametrize(
    "recipe", [["naflex"], ["patches", "--whole-frames"], ["docs", "--tile-size", "32"]]
)
def test_16_bit_images_that_come_out_black_get_a_warning(tmp_path, recipe):
    Image.fromarray(np.arange(256, dtype=np.uint16).reshape(16, 16)).save(tmp_path / "a.png")
    picture(tmp_path / "b.png")
    said = prep(*recipe, tmp_path, "-o", tmp_path / "out", "--workers", 1).stderr
    assert "1 of the 16-bit images use only levels 0 to 255" in said
    assert "--no-scale-16bit" in said


@pytest.mark.parametrize(
    ("case", "recipe", "words"),
    [
        ("chained-ogg", "speech", "several streams"),
        ("joined-mp3", "speech", "several streams"),
        ("flac-rate-change", "speech", "from 16000 Hz to"),
        ("flac-bit-depth", "speech", "20-bit"),
        ("label-mask", "patches", "from 1 to 1 of 255"),
    ],
)
def test_public_cases_are_rejected_for_what_they_are(external, tmp_path, case, recipe, words):
    said = prep(recipe, external / "data/cases" / case, "-o", tmp_path, "--workers", 1, status=1)
    assert words in said.stderr


@pytest.mark.parametrize(
    ("case", "brightest"),
    [("tiff-declared-levels", 255), ("png-large-metadata", 120), ("low-range-16bit", 0)],
)
def test_public_images_are_read_or_warned_of(external, tmp_path, case, brightest):
    summary = prepare(external / "data/cases" / case, tmp_path, "patches", whole_frames=True)
    assert round(255 * float(shardprep.open(tmp_path)[0]["input"].max())) == brightest
    assert bool(summary.warnings) == (not brightest)


def test_a_public_manifest_finds_its_file_in_the_other_form(external, tmp_path):
    assert prepare(external / "data/cases/unicode-form/m.csv", tmp_path).samples == 1
