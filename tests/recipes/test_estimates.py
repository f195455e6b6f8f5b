"""`--dry-run` comes within 15% on corpora whose inputs differ widely."""

import gzip

import numpy as np
import pytest
import soundfile
from PIL import Image

import shardprep
from shardprep.interface import Input
from shardprep.write.estimate import Draw, scale_up
from tests.corpora import picture
from tests.recipes.docs.pages import small_recipe
from tests.recipes.triples.plain import make_rows, write_rows


def naflex(root):
    """Noise and flat colour, compressed, among many broken files."""
    for number in range(200):
        image = picture(number) if number % 9 == 0 else Image.new("L", (10 + number, 30))
        image.save(root / f"{number:03d}.png")
        if number % 3 == 1:
            (root / f"{number:03d}.png").write_bytes(b"broken")
    return shardprep.Naflex(max_patches=32), root, {"compress": "zstd"}


def docs(root):
    """Pages of one tile, and a few of five."""
    for number in range(150):
        Image.new("L", (90, 120) if number % 11 == 5 else (20, 12)).save(root / f"{number}.png")
    return small_recipe(root.parent, tile_size=48), root, {}


def patches(root):
    """Masks that keep one patch, and a few that keep all."""
    for folder in ("input", "target", "mask"):
        (root / folder).mkdir()
        for number in range(120):
            image, side = Image.new("L", (96, 96)), 96 if number % 29 == 7 else 8
            image.paste(255, (0, 0, side, side))
            image.save(root / folder / f"{number:03d}.png")
    return shardprep.Patches(patch_size=8, jitter=0), root, {}


def speech(root):
    """Sorted by length, with a long tail, and the longest are silent."""
    generator = np.random.default_rng(0)
    for number, frames in enumerate(np.sort(generator.lognormal(7, 1.6, 200)).astype(int) + 1):
        samples = generator.integers(-999, 999, frames, np.int16) * (frames < 20_000)
        soundfile.write(root / f"{number:03d}.wav", samples, 16000)
    return shardprep.Speech(), root, {"compress": "zstd"}


def triples(root):
    """Gzipped and sorted by length, so that the first rows say little of the rest."""
    rows = sorted(make_rows(9000), key=lambda row: len(row[1] + row[2]))
    (root / "rows.gz").write_bytes(gzip.compress(write_rows(root / "rows", rows).read_bytes(), 1))
    return shardprep.Triples(doc_maxlen=24), root / "rows.gz", {}


@pytest.mark.parametrize("corpus", [naflex, docs, patches, speech, triples])
@pytest.mark.slow
def test_a_dry_run_comes_close_to_the_bytes_of_the_job(tmp_path, corpus):
    (tmp_path / "in").mkdir()
    recipe, source, options = corpus(tmp_path / "in")
    estimate = shardprep.estimate(recipe, source, **options)
    summary = shardprep.prepare(recipe, source, tmp_path / "out", workers=1, **options)
    assert estimate.bytes == pytest.approx(summary.bytes, rel=0.15)
    if recipe.numbered:
        assert estimate.inputs == pytest.approx(summary.samples, rel=0.15)


def test_a_heavy_input_that_was_tried_does_not_speak_for_the_light_ones():
    picks = [Draw(0, Input("", ""), weight, 100) for weight in [9000, *[10] * 9]]
    total, error = scale_up(picks, [0, *[20] * 9], 10_000)
    assert (total, error) == pytest.approx((2000, 0), rel=0.01, abs=0.01)
