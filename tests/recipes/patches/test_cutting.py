import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import shardprep
from shardprep.recipes.patches import grid
from tests.batches import assert_same
from tests.commands import prep
from tests.recipes.patches.frames import crop, run, write_frames
from tests.upstream import load_upstream, to_tensor


@pytest.fixture
def root(tmp_path):
    return write_frames(tmp_path / "frames", [(60, 44), (37, 52)])


def positions(dataset):
    return [(sample["frame"], sample["position"]) for sample in dataset]


@pytest.mark.parametrize(
    ("length", "jitter", "count"), [(512, 8, 15), (48, 8, 1), (47, 8, 0), (8, 8, 0), (95, 0, 2)]
)
def test_the_grid_leaves_room_for_jitter(length, jitter, count):
    assert grid.cell_starts(length, 32, jitter).tolist() == [jitter + 32 * n for n in range(count)]


def test_jitter_is_uniform_from_minus_j_to_j_less_one():
    shifts, counts = np.unique(grid.shifted(np.zeros(16_000, int), 8, 1), return_counts=True)
    assert shifts.tolist() == list(range(-8, 8))
    assert 880 < counts.min() <= counts.max() < 1120


def test_a_mean_equal_to_the_threshold_does_not_pass():
    mask = np.zeros((10, 20, 3), np.uint8)
    mask[0] = 255
    mask[1, 10, 0] = 1
    assert grid.passes(mask, np.array([0]), np.array([0, 10]), 10, 0.1).tolist() == [[False, True]]


@pytest.mark.parametrize("padding", [0, 5])
def test_every_folder_is_cut_at_the_same_place_with_zeros_outside(root, padding, either_kernels):
    shutil.copytree(root / "input", root / "Depth Map")
    dataset, _ = run(root, padding=padding, extra=["Depth Map"])
    assert dataset.names() == ("input", "target", "mask", "Depth Map", "frame", "position")
    for sample in dataset:
        for field in dataset.names()[:4]:
            path = root / field / sample["frame"]
            assert_same(sample[field], crop(path, sample["position"], padding=padding))


def test_the_mask_keeps_exactly_the_patches_above_the_threshold_whatever_the_padding(root):
    everything = positions(run(root, "all", threshold=-1)[0])
    passing = [
        (frame, at) for frame, at in everything if crop(root / "mask" / frame, at).mean() > 0.3
    ]
    assert 0 < len(passing) < len(everything) == 7 * 5 + 4 * 6
    options = ["--patch-size", 8, "--jitter", 2, "--threshold", 0.3, "--padding", 4]
    said = prep("patches", root, "-o", root.parent / "out", *options).stderr
    assert positions(shardprep.open(root.parent / "out")) == passing
    assert f"The mask kept {len(passing)} of 59 patches" in said


@pytest.mark.slow
def test_draws_and_seeds_give_other_cuts_and_no_jitter_gives_the_grid(root):
    shutil.rmtree(root / "mask")
    once, twice, other, plain = (
        positions(run(root, str(number), **options)[0])
        for number, options in enumerate([{}, {"draws": 2}, {"seed": 1}, {"jitter": 0}])
    )
    assert twice[:35] == once[:35] != twice[35:70]
    assert (len(twice), len(other)) == (2 * 59, 59)
    assert other != once
    assert [at for _, at in plain[:35]] == [(8 * row, 8 * n) for row in range(5) for n in range(7)]


def test_uint8_batches_normalise_to_the_float_ones(root):
    run(root, live_jitter=True)
    raw = shardprep.loader(root.parent / "out", normalize=False)
    [batch], [expected] = raw, shardprep.loader(root.parent / "out")
    assert {name: values.dtype for name, values in batch.items()} == dict.fromkeys(
        ["input", "target", "mask"], torch.uint8
    )
    assert_same(raw.normalize(batch), expected)


def test_partners_match_by_stem_and_each_bad_frame_is_rejected_with_its_cause(tmp_path):
    root = write_frames(tmp_path / "frames", [(20, 20)] * 6 + [(11, 40)])
    (root / "mask/0.png").rename(root / "mask/0.jpg")
    (root / "input/1.png").unlink()
    Image.new("RGB", (21, 20)).save(root / "input/2.png")
    Image.new("RGBA", (20, 20), (255, 255, 255, 0)).save(root / "mask/3.png")
    (root / "input/4.png").write_bytes(b"")
    shutil.copy((root / "mask/5.png").rename(root / "mask/5.jpg"), root / "mask/5.bmp")
    dataset, rejected = run(root)
    assert {sample["frame"] for sample in dataset} == {"0.png"}
    assert rejected == {
        "target/1.png": "input/1.png: the file does not exist",
        "target/2.png": "the sizes disagree: input/2.png is 21x20, "
        "target/2.png is 20x20, mask/2.png is 20x20",
        "target/3.png": "its mask keeps none of its 4 patches at --threshold 0.1",
        "target/4.png": "input/4.png: the file is empty",
        "target/5.png": "both mask/5.bmp and mask/5.jpg could be its partner",
        "target/6.png": "it is 11x40, and a patch with its jitter needs 12 a side",
    }


def test_masks_that_keep_nothing_are_an_error_that_says_so(root):
    for path in (root / "mask").iterdir():
        Image.new("L", Image.open(path).size).save(path)
    with pytest.raises(shardprep.JobError, match="mask keeps none"):
        run(root)


def test_folders_with_other_names_are_listed_and_can_be_mapped(root):
    expected = list(run(root, "before")[0])
    (root / "target").rename(root / "output")
    with pytest.raises(shardprep.SourceError, match=r"input/, mask/, output/\.\n.*--target-folder"):
        run(root)
    assert_same(list(run(root, target_folder="output")[0]), expected)
    (root / "mask").rename(root / "masks")
    summary = shardprep.prepare(
        shardprep.Patches(target_folder="output", jitter=0), root, root / "out"
    )
    assert summary.warnings[0].startswith("masks in")


@pytest.mark.filterwarnings("ignore:torch.meshgrid")
def test_real_frames_give_upstreams_patches(external, tmp_path):
    def crop_tensor(frames, top, left, height, width):
        inside = frames[..., max(0, top) : top + height, max(0, left) : left + width]
        before = max(0, -left), max(0, -top)
        after = width - before[0] - inside.shape[-1], height - before[1] - inside.shape[-2]
        return torch.nn.functional.pad(inside, (before[0], after[0], before[1], after[1]))

    stand_ins = {
        "torchvision.transforms.functional": {"crop": crop_tensor},
        "torchvision.transforms": {"ToTensor": lambda: to_tensor, "ToPILImage": int},
        "pytorch_lightning": {"LightningDataModule": object},
    }
    upstream = load_upstream(external, "patches", stand_ins)
    folder = external / "data/frames/keyframes"
    prep("patches", folder, "-o", tmp_path, "--jitter", 0, "--padding", 3)
    data = upstream.prepare_data(folder)
    corners = upstream.get_valid_indices(data["H"], data["W"], 32)
    order = np.argsort(data["name"])

    def by_frame(field, padding):
        patches = upstream.cut_patches(data[field][order], corners, 32, padding)
        return patches.unflatten(0, (len(corners), -1)).transpose(0, 1).flatten(0, 1)

    kept = by_frame("mask", 0).mean((1, 2, 3)) > 0.1
    [batch] = shardprep.loader(tmp_path, 10_000)
    assert_same(batch, {field: by_frame(field, 3)[kept] for field in ("input", "target", "mask")})


@pytest.mark.slow
def test_the_frames_as_published_give_the_same_patches(external, tmp_path):
    folder = external / "data/frames"
    prep("patches", folder / "keyframes", "-o", tmp_path / "a")
    prep(
        "patches",
        folder / "keyframes-as-published",
        "-o",
        tmp_path / "b",
        "--target-folder",
        "output",
    )
    expected = [
        each for each in shardprep.open(tmp_path / "a") if each["frame"][:3] in ("001", "150")
    ]
    assert_same(list(shardprep.open(tmp_path / "b")), expected)
