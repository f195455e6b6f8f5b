import shutil
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from PIL import Image

import shardprep
from tests.batches import assert_same
from tests.recipes.patches.frames import run, write_frames


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = write_frames(tmp_path_factory.mktemp("whole") / "frames", [(60, 44), (37, 52)])
    run(root, "whole", whole_frames=True)
    return root


def test_whole_frames_come_with_their_names_and_can_be_written_back(root, tmp_path):
    batches = list(shardprep.loader(root.parent / "whole", 1))
    assert [batch["name"] for batch in batches] == [["0.png"], ["1.png"]]
    assert list(batches[1]) == ["input", "target", "mask", "name"]
    shardprep.write_image(batches[1]["target"], tmp_path / "new/a.PNG")
    assert_same(
        np.array(Image.open(tmp_path / "new/a.PNG")), np.array(Image.open(root / "target/1.png"))
    )
    with pytest.raises(shardprep.OptionError, match="batch_size=1"):
        list(shardprep.loader(root.parent / "whole", 2))


def test_a_flat_folder_and_one_image_give_the_input_alone(root):
    with pytest.raises(shardprep.SourceError, match="--whole-frames"):
        run(root / "input")
    dataset, _ = run(root / "input", "../flat", whole_frames=True)
    expected = dataset.recipe.preprocess(root / "input/1.png")
    assert_same(dataset[1], {**expected, "frame": "1.png", "position": (0, 0), "__id__": "1.png"})


@pytest.mark.parametrize("packed", [False, True])
def test_a_mistyped_folder_is_an_error_and_does_not_take_every_folder(tmp_path, packed):
    source = write_frames(tmp_path / "frames", [(20, 20)], ("rgb", "depth"))
    if packed:
        source = Path(shutil.make_archive(source, "zip", tmp_path, "frames"))
    with pytest.raises(shardprep.SourceError, match="no rbg/; it has depth/, rgb/"):
        run(source, whole_frames=True, input_folder="rbg")


def test_a_flat_folder_may_share_the_options_of_one_with_folders(root):
    dataset, _ = run(root / "input", "../shared", whole_frames=True, input_folder="rgb")
    assert list(dataset.ids()) == ["0.png", "1.png"]


def test_an_image_is_clamped_and_rounded_and_a_wrong_one_refused(tmp_path):
    shardprep.write_image(torch.tensor([[-1, 0.999, 7]], requires_grad=True), tmp_path / "a.png")
    assert np.array(Image.open(tmp_path / "a.png")).tolist() == [[0, 255, 255]]
    with pytest.raises(shardprep.OptionError, match="channels first"):
        shardprep.write_image(torch.zeros(8, 8, 3), tmp_path / "b.png")
    with pytest.raises(shardprep.OptionError, match="that format cannot hold"):
        shardprep.write_image(torch.zeros(3, 8, 8), tmp_path / "b.what")


@pytest.mark.parametrize("dtype", [torch.int16, torch.uint16, torch.int64])
def test_integers_are_levels_unless_they_are_a_mask_and_never_clamped(tmp_path, dtype):
    def written(values, dtype):
        shardprep.write_image(torch.tensor([values], dtype=dtype), tmp_path / "a.png")
        return np.array(Image.open(tmp_path / "a.png")).tolist()[0]

    assert written([0, 1, 2, 255], dtype) == [0, 1, 2, 255]
    assert written([0, 1], dtype) == written([0, 1], torch.bool) == [0, 255]
    assert written([0, 1], torch.uint8) == [0, 1]
    for values, kind in [([0, 256], dtype), ([-1, 1], torch.int8)]:
        with pytest.raises(shardprep.OptionError, match=f"from {values[0]} to {values[1]}"):
            written(values, kind)


class Translator(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Conv2d(3, 3, 1)
        self.seen = {"train": [], "whole": []}

    def training_step(self, step):
        ids, batch = step
        self.seen["train"].append(ids)
        return (self.layer(batch["input"]) - batch["target"]).abs().mean()

    def validation_step(self, step):
        self.seen["whole"] += step[1]["name"]

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.parametrize("reload_every", [0, 1])
@pytest.mark.filterwarnings("ignore")
def test_lightning_fits_on_other_patches_in_each_epoch(root, reload_every):
    run(root, "live", live_jitter=True)
    folders = root.parent / "live", root.parent / "whole"
    data = shardprep.PatchDataModule(*folders, batch_size=4, patch_num=10, with_ids=True)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=2,
        num_sanity_val_steps=0,
        reload_dataloaders_every_n_epochs=reload_every,
        **quiet,
    )
    model = Translator()
    trainer.fit(model, datamodule=data)
    trainer.test(model, datamodule=data, verbose=False)
    assert list(map(len, model.seen["train"])) == [4, 4, 2] * 2
    assert model.seen["train"][:3] != model.seen["train"][3:]
    assert model.seen["whole"] == ["0.png", "1.png"] * 3


@pytest.mark.parametrize(
    "every", [{"every_n_epochs": 2}, {"every_n_train_steps": 4}, {"every_n_train_steps": 6}]
)
@pytest.mark.filterwarnings("ignore")
def test_lightning_resumes_with_the_batches_that_it_would_have_had(root, tmp_path, every):
    run(root, "live", live_jitter=True)

    def fit(checkpoint=None, **options):
        data = shardprep.PatchDataModule(
            root.parent / "live", batch_size=4, patch_num=10, with_ids=True
        )
        quiet = dict.fromkeys(["logger", "enable_model_summary", "enable_progress_bar"], False)
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=4, default_root_dir=tmp_path, **quiet, **options
        )
        trainer.fit(model := Translator(), datamodule=data, ckpt_path=checkpoint)
        return model.seen["train"]

    saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **every)
    whole, step = fit(callbacks=saver), every.get("every_n_train_steps", 6)
    assert fit(tmp_path / f"step={step}.ckpt") == whole[step:]
