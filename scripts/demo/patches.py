"""Learn a painter's palette from patches of a few keyframes, then paint a frame never seen."""

from pathlib import Path

import torch
from torch import nn

import shardprep
from scripts.corpora.frames import write_frames
from scripts.demo.steps import show_prep, train

KEYFRAMES = 6
SIZE = (256, 192)
PATCHES_PER_EPOCH = 256


def painter(width: int = 16) -> nn.Module:
    """It has only convolutions, so what it learns from patches applies to frames of any size."""
    return nn.Sequential(
        nn.Conv2d(3, width, 3, padding=1, padding_mode="replicate"),
        nn.BatchNorm2d(width),
        nn.ReLU(),
        nn.Conv2d(width, 3, 1),
    )


def run(folder: Path) -> None:
    keyframes, shards = folder / "keyframes", folder / "shards"
    write_frames(keyframes, KEYFRAMES, SIZE)
    cutting = "--patch-size", 16, "--jitter", 4, "--live-jitter"
    show_prep("patches", keyframes, *cutting, "-o", shards)
    loader = shardprep.loader(
        shards, batch_size=16, shuffle=True, samples_per_epoch=PATCHES_PER_EPOCH
    )
    model = painter()

    def loss_of(batch: dict[str, torch.Tensor]) -> torch.Tensor:
        return nn.functional.mse_loss(model(batch["input"]), batch["target"])

    train(model, loader, loss_of, epochs=8, learning_rate=0.02)
    paint_unseen_frame(model.eval(), folder)


@torch.no_grad()
def paint_unseen_frame(model: nn.Module, folder: Path) -> None:
    unseen, shards = folder / "unseen", folder / "unseen-shards"
    write_frames(unseen, 1, SIZE, seed=1)
    show_prep("patches", unseen, "--whole-frames", "-o", shards)
    (batch,) = shardprep.loader(shards, batch_size=1)
    painted, path = model(batch["input"]), folder / "painted" / batch["name"][0]
    shardprep.write_image(painted, path)

    before, after = (nn.functional.mse_loss(x, batch["target"]) for x in (batch["input"], painted))
    change = f"from {before:.4f} to {after:.4f}"
    if not after < before / 2:
        raise SystemExit(f"error: painting should halve the frame's error, which went {change}.")
    print(f"Painting took the unseen frame's error {change}. The result is {path}.")
