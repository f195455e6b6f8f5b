"""Lightning's DDP on two devices: whole fits, and a resume from each of their checkpoints."""

import json
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import shardprep

SAVING = {
    "step": {"every_n_train_steps": 2},
    "epoch": {"save_on_train_epoch_end": True},
    "validation": {"save_on_train_epoch_end": False},
}


class Recorder(lightning.LightningModule):
    def __init__(self, make_loaders=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.make_loaders = make_loaders
        self.trained, self.validated = [], []

    def training_step(self, batch, _):
        self.trained.append([self.current_epoch, batch[0]])
        return (self.weight * batch[1]["patches"].mean()).square().sum()

    def on_validation_start(self):
        self.validated.append([])

    def validation_step(self, batch, _):
        self.validated[-1] += batch[0]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class RecorderWithHooks(Recorder):
    def train_dataloader(self):
        return self.make_loaders()[0]

    def val_dataloader(self):
        return self.make_loaders()[1]


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saves = "callbacks" in options
    return lightning.Trainer(accelerator="cpu", enable_checkpointing=saves, **quiet, **options)


def main(datasets, folder):
    def make_loaders():
        return [
            shardprep.loader(datasets / "naflex", 3, shuffle=shuffle, with_ids=True)
            for shuffle in (True, False)
        ]

    def fit(made, checkpoint=None, **options):
        model = Recorder() if made == "before" else RecorderWithHooks(make_loaders)
        loaders = make_loaders() if made == "before" else []
        ddp = trainer(strategy="ddp", devices=2, max_epochs=3, **options)
        ddp.fit(model, *loaders, ckpt_path=checkpoint)
        return {"trained": model.trained, "validated": model.validated}

    report = {}
    for made in ("before", "in hooks"):
        report[made] = {"resumed": {}}
        for kind, when in SAVING.items():
            saver = ModelCheckpoint(folder / made / kind, "{step}", save_top_k=-1, **when)
            report[made]["whole"] = fit(made, callbacks=[saver])
            for step in (2, 4, 6, 8) if kind == "step" else (4, 8):
                checkpoint = folder / made / kind / f"step={step}.ckpt"
                report[made]["resumed"][f"{kind} {step}"] = fit(made, checkpoint)
    (folder / f"{torch.distributed.get_rank()}.json").write_text(json.dumps(report))
    torch.distributed.barrier()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
