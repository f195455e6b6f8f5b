"""Every recipe that reads folders or images takes them as people really have them."""

import io

import numpy as np
import pytest
from PIL import Image

import shardprep
from tests.codecs.audio.sounds import encode, noise
from tests.corpora import picture
from tests.recipes.docs.pages import small_recipe
from tests.recipes.in_process import encoded

RECIPES = {
    "naflex": lambda root: shardprep.Naflex(max_patches=6, patch_size=4, resize="exact"),
    "docs": lambda root: small_recipe(root, resize="exact"),
    "patches": lambda root: shardprep.Patches(whole_frames=True),
    "speech": lambda root: shardprep.Speech(),
}
OF_IMAGES = ["naflex", "docs", "patches"]


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def run(name, root, files, **told):
    for path, data in files.items():
        (root / "in" / path).parent.mkdir(parents=True, exist_ok=True)
        (root / "in" / path).write_bytes(data)
    return encoded(RECIPES[name](root), root / "in", **told)


@pytest.mark.parametrize("name", RECIPES)
def test_a_folder_gives_its_inputs_under_their_own_names_and_nothing_else(name, tmp_path):
    speech = name == "speech"
    end, data = (".wav", encode(noise(), "FLAC")) if speech else (".png", saved(picture(0), "JPEG"))
    stems = ["take 2.0", "a.b", "a.c", "sp0.9-utt1", "ü/北京", "x" * 150 + "/" + "y" * 150]
    good = [*(stem + end for stem in stems), "LOUD" + end.upper()]
    others = [".DS_Store", f"._a{end}", "Thumbs.db", f".ipynb_checkpoints/a{end}", "notes.md"]
    (tmp_path / "in").mkdir()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / f"elsewhere/far{end}").write_bytes(data)
    links = {"linked": "../elsewhere", f"near{end}": good[0], "loop": ".", f"lost{end}": "nothing"}
    for link, target in links.items():
        (tmp_path / "in" / link).symlink_to(target)
    files = dict.fromkeys([*good, *others, f"out/shard{end}"], data)
    found = run(name, tmp_path, files, output=str(tmp_path.resolve() / "in/out"))
    assert found.ids == sorted([*good, f"linked/far{end}", f"near{end}"])
    assert [reason.split(": ")[-1] for reason in found.reasons] == ["the link leads to nothing"]
    assert found.survey.passed_over == len(others)


@pytest.mark.parametrize("name", RECIPES)
def test_a_folder_that_vanishes_after_the_scan_rejects_nothing(name, tmp_path, monkeypatch):
    monkeypatch.setattr("shardprep.storage.retry.DISK_PAUSES", ())
    files = {"a.wav": encode(noise())} if name == "speech" else {"a.png": saved(picture(0))}
    found = run(name, tmp_path, files)
    encoder = RECIPES[name](tmp_path).encoder(str(tmp_path / "in"), found.survey)
    (tmp_path / "in").rename(tmp_path / "away")
    with pytest.raises(shardprep.StorageError, match="run the same command again"):
        list(encoder(found.inputs[0]))


def twins():
    upright, exif = picture(1, (48, 20)), Image.Exif()
    exif[274] = 6
    yield saved(upright.transpose(Image.Transpose.ROTATE_90), exif=exif), upright
    yield saved(upright, exif=b"Exif\0\0II*\0damaged"), upright
    ramp = np.tile(np.arange(256, dtype=np.uint8), (8, 1))
    yield saved(Image.fromarray(ramp.astype(np.uint16) * 257)), Image.fromarray(ramp)
    ink = (np.asarray(upright)[..., 0] > 128).astype(np.uint8) * 255
    text = Image.merge("LA", [Image.new("L", upright.size), Image.fromarray(ink)])
    yield saved(text), Image.fromarray(255 - ink)
    yield saved(text.convert("RGBA"), "WEBP", lossless=True), Image.fromarray(255 - ink)
    yield saved(upright, save_all=True, append_images=[picture(2, upright.size)]), upright


@pytest.mark.parametrize("name", OF_IMAGES)
def test_an_unusual_image_gives_the_sample_of_its_plain_twin(name, tmp_path):
    files = {}
    for number, (unusual, plain) in enumerate(twins()):
        files |= {f"{number}a.png": unusual, f"{number}b.png": saved(plain.convert("RGB"))}
    arrays = [arrays for arrays, _ in run(name, tmp_path, files).contents]
    assert len(arrays) == len(files)
    assert [a == b for a, b in zip(arrays[::2], arrays[1::2], strict=True)] == [True] * 6


@pytest.mark.parametrize("name", OF_IMAGES)
def test_broken_images_are_rejected_and_extreme_ones_are_not(name, tmp_path):
    whole = saved(picture(0, (200, 200)), "JPEG")
    files = {"a.jpg": whole[: len(whole) // 2], "b.jpg": b"", "c.jpg": b"<!DOCTYPE html><html>"}
    sizes = [(1, 1), (3, 3), (499, 1), (10000, 2)]
    files |= {f"d{size[0]}.png": saved(Image.new("L", size)) for size in sizes}
    found = run(name, tmp_path, files)
    assert len(found.ids) == len(sizes)
    for reason, word in zip(found.reasons, ["truncated", "empty", "HTML"], strict=True):
        assert word in reason


def test_a_16_bit_mask_keeps_the_patches_that_its_8_bit_twin_keeps(tmp_path):
    ramp = np.tile(np.arange(64, dtype=np.uint8), (16, 1))
    for folder in ("input", "target", "mask"):
        (tmp_path / folder).mkdir()
        Image.fromarray(ramp).save(tmp_path / folder / "a.png")
    recipe = shardprep.Patches(patch_size=8, jitter=0)
    plain = encoded(recipe, tmp_path)
    Image.fromarray(ramp.astype(np.uint16) * 257).save(tmp_path / "mask/a.png")
    assert encoded(recipe, tmp_path).contents == plain.contents
    assert 0 < len(plain.ids) < 16
