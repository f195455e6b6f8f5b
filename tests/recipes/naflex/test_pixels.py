import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import shardprep
from tests.batches import assert_same
from tests.commands import prep
from tests.corpora import picture, write_photos
from tests.upstream import load_upstream, to_tensor

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def test_exact_batches_equal_upstreams_on_real_photos(external, tmp_path):
    stand_ins = {"torchvision.transforms.functional": {"to_tensor": to_tensor}}
    upstream = load_upstream(external, "naflex", stand_ins)
    photos = external / "data/photos"
    prep("naflex", photos, "-o", tmp_path, "--resize", "exact")
    [(ids, batch)] = shardprep.loader(tmp_path, with_ids=True)
    assert len(ids) == 33
    upright = (ImageOps.exif_transpose(Image.open(photos / name)) for name in ids)
    samples = [{"patches": p, "grid": grid} for p, grid in map(upstream.preprocess_image, upright)]
    assert_same(batch, upstream.naflex_collate(samples))


@pytest.mark.parametrize("side", [1, 14, 16])
def test_a_patch_is_its_square_of_pillows_resized_image(side):
    image = picture(1, (200, 130))
    recipe = shardprep.Naflex(patch_size=side, max_patches=12, resize="exact", **IMAGENET)
    sample = recipe.preprocess(image)
    assert sample["grid"] == (3, 4)
    resized = image.resize((4 * side, 3 * side), Image.Resampling.BILINEAR)
    square = torch.tensor(np.array(resized.crop((side, 2 * side, 2 * side, 3 * side))))
    expected = (square / 255 - torch.tensor(IMAGENET["mean"])) / torch.tensor(IMAGENET["std"])
    assert_same(sample["patches"][9], expected.flatten())


def test_the_default_resize_is_the_simd_one_and_within_two_levels():
    fast, exact = (
        shardprep.Naflex(**options).preprocess(picture(0, (640, 480)), normalize=False)["patches"]
        for options in ({}, {"resize": "exact"})
    )
    assert (fast.int() - exact.int()).abs().max() <= 2
    assert {"simplejpeg", "cykooz.resizer"} <= set(shardprep.Naflex().libraries())


@pytest.mark.parametrize("resize", ["fast", "exact"])
def test_inference_gets_what_training_got(tmp_path, resize):
    [name] = write_photos(tmp_path / "in", 1, (300, 200))
    options = ["--patch-size", 14, "--grid", "siglip2", "--mean", "0.1,0.2,0.3", "--std", 0.3]
    prep("naflex", tmp_path / "in", "-o", tmp_path / "out", "--resize", resize, *options)
    dataset = shardprep.open(tmp_path / "out")
    assert dataset.recipe == shardprep.Naflex(
        patch_size=14, grid="siglip2", mean=(0.1, 0.2, 0.3), std=0.3, resize=resize
    )
    path = tmp_path / "in" / name
    for image in (path, path.read_bytes(), Image.open(path)):
        given = {"metadata": {"folder": "class-0"}, "__id__": name}
        assert_same(dataset.recipe.preprocess(image) | given, dataset[0])


def test_the_grid_is_chosen_after_turning_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(0, (640, 480)).save(tmp_path / "a.jpg", exif=exif)
    assert shardprep.Naflex().preprocess(tmp_path / "a.jpg")["grid"] == (18, 14)
    assert shardprep.Naflex(exif_rotate=False).preprocess(tmp_path / "a.jpg")["grid"] == (14, 18)


@pytest.mark.parametrize(
    ("background", "color"),
    [("white", [255] * 3), ("#0a0b0c", [10, 11, 12]), ("1, 2, 3", [1, 2, 3]), ("none", [9] * 3)],
)
def test_the_background_shows_through(background, color):
    clear = Image.new("RGBA", (5, 5), (9, 9, 9, 0))
    sample = shardprep.Naflex(background=background).preprocess(clear, normalize=False)
    assert sample["patches"][0, :3].tolist() == color


@pytest.mark.parametrize("grid", ["aspect", "siglip2"])
@pytest.mark.parametrize("size", [(1, 1), (3, 3), (499, 1), (10000, 2), (2, 10000)])
def test_extreme_shapes_are_valid(grid, size):
    sample = shardprep.Naflex(grid=grid).preprocess(Image.new("RGB", size, "white"))
    assert_same(sample["patches"], torch.ones(sample["grid"][0] * sample["grid"][1], 768))


@pytest.mark.parametrize(
    "wrong",
    [
        {"max_patches": 0},
        {"patch_size": 1.5},
        {"std": 0},
        {"mean": "0,5"},
        {"mean": "nan"},
        {"grid": "square"},
        {"background": "300,0,0"},
    ],
)
def test_a_wrong_option_is_named(wrong):
    with pytest.raises(shardprep.OptionError, match=next(iter(wrong)).replace("_", "-")):
        shardprep.Naflex(**wrong)


def test_a_machine_without_the_c_kernels_gets_the_same_sample(tmp_path, monkeypatch):
    picture(0, (301, 203)).save(tmp_path / "a.jpg")
    recipe = shardprep.Naflex(patch_size=7, max_patches=99, **IMAGENET)
    expected = recipe.preprocess(tmp_path / "a.jpg")
    monkeypatch.setattr("shardprep.kernels.native", None)
    assert_same(recipe.preprocess(tmp_path / "a.jpg"), expected)
