import hashlib
import json

import numpy as np
import pytest
from PIL import Image
from transformers import GotOcr2ImageProcessorPil

import shardprep
from shardprep.recipes.docs.encode import cut_tiles
from shardprep.recipes.docs.tiling import internvl_layout, tinydoc_layout
from tests.batches import assert_same
from tests.corpora import picture
from tests.recipes.docs.pages import run, small_recipe, write_manifest


def tiles_of(image, **options):
    recipe = shardprep.Docs(**{"resize": "exact", **options})
    return cut_tiles(recipe, recipe.image_reader(recipe.scheme.resample).adopt(image))


def planes(image):
    return np.array(image).transpose(2, 0, 1)


@pytest.mark.parametrize(
    ("size", "budget", "expected"),
    [
        ((384, 100), 4, (1, 1, (384, 384))),
        ((385, 384), 4, (2, 1, (385, 384))),
        ((2480, 3508), 4, (2, 2, (542, 768))),
        ((535, 535), 4, (2, 2, (767, 767))),
        ((10000, 2), 4, (2, 1, (767, 1))),
        ((2000, 700), 9, (3, 2, (1152, 403))),
        ((2000, 700), 1, (1, 1, (384, 384))),
    ],
)
def test_a_page_gets_tinydocs_layout(size, budget, expected):
    assert tinydoc_layout(*size, 384, budget) == expected


def test_the_overview_comes_first_and_then_a_white_canvas_row_by_row():
    image = picture(0, (90, 120))
    canvas = Image.new("RGB", (64, 64), "white")
    canvas.paste(image.resize((48, 64), Image.Resampling.BILINEAR), (8, 0))
    expected = [canvas.crop((x, y, x + 32, y + 32)) for y in (0, 32) for x in (0, 32)]
    expected = np.stack(
        [planes(tile) for tile in [image.resize((32, 32), Image.Resampling.BILINEAR), *expected]]
    )
    assert_same(tiles_of(image, tile_size=32), expected)
    assert_same(tiles_of(image, tile_size=32, overview=False), expected[1:])


@pytest.mark.parametrize("tiling", ["tinydoc", "internvl"])
@pytest.mark.parametrize("size", [(1, 1), (3, 3), (499, 1), (10000, 2), (2, 10000)])
def test_extreme_shapes_keep_some_of_the_image(tiling, size):
    tiles = tiles_of(Image.new("RGB", size), tiling=tiling, resize="fast", overview=False)
    assert tiles.min() == 0


@pytest.mark.parametrize("size", [(30, 30), (200, 150), (100, 700), (130, 131)])
def test_internvl_tiles_are_those_of_transformers(tmp_path, size):
    image = picture(1, size)
    recipe = small_recipe(tmp_path, tiling="internvl", resize="exact")
    processor = GotOcr2ImageProcessorPil(
        size={"height": 32, "width": 32},
        crop_to_patches=True,
        image_mean=recipe.mean,
        image_std=recipe.std,
    )
    expected = processor(image, return_tensors="pt")["pixel_values"]
    np.testing.assert_allclose(recipe.preprocess(image)["pixel_values"], expected, atol=1e-6)


def test_uint8_batches_normalise_to_the_float_ones(tmp_path, either_kernels):
    run(tmp_path, write_manifest(tmp_path, [{}] * 3), mean="0.1,0.2,0.3", std="0.3,0.2,0.1")
    raw = shardprep.loader(tmp_path / "out", normalize=False)
    [batch], [expected] = raw, shardprep.loader(tmp_path / "out")
    assert not batch["pixel_values"][0, 1:].any()
    assert_same(raw.normalize(batch), expected)


def test_tiles_and_grids_equal_those_recorded_from_upstream(external):
    cases = json.loads((external / "golden/docs.json").read_text())["tiles"]
    compared = 0
    for case in cases:
        width, height = case["w"], case["h"]
        assert list(internvl_layout(width, height, 448, 12)[:2]) == case["internvl_448_cols_rows"]
        if "sha" in case:
            y, x = np.ogrid[:height, :width]
            grey = ((7 * x + 13 * y + x * y % 31) % 256).astype(np.uint8)
            pixels = grey[..., None] + np.array([0, 71, 142], np.uint8)
            digest = hashlib.sha256(tiles_of(Image.fromarray(pixels))).hexdigest()
            assert digest[:16] == case["sha"]
            compared += 1
    assert compared == 29
