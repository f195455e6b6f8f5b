"""Learn how well photos are exposed, from patches of images of several shapes."""

import csv
from pathlib import Path

import numpy as np
import torch
from PIL import ImageEnhance
from torch import nn

import shardprep
from scripts.corpora.photos import draw_photo
from scripts.demo.steps import show_prep, train

PHOTOS = 128
# Their grids differ in length, so batches are padded and the mask matters.
SIZES = [(320, 240), (240, 320), (256, 256), (400, 160)]


class Scorer(nn.Module):
    """Embeds each patch, and scores the mean of those that are not padding."""

    def __init__(self, patch_values: int = 768, width: int = 32) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(patch_values, width), nn.GELU())
        self.head = nn.Linear(width, 1)

    def forward(self, patches: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        weights = mask / mask.sum(1, keepdim=True)
        return self.head((self.embed(patches) * weights[..., None]).sum(1)).squeeze(1)


def write_corpus(folder: Path) -> Path:
    """Write photos and their manifest. Scores average zero, so a constant gains nothing."""
    (folder / "photos").mkdir()
    rng = np.random.default_rng(0)
    manifest = folder / "photos.csv"
    with manifest.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["image_path", "score"])
        for number, score in enumerate(np.linspace(-1, 1, PHOTOS)):
            name = f"photos/{number:03d}.jpg"
            photo = draw_photo(rng, SIZES[number % len(SIZES)])
            ImageEnhance.Brightness(photo).enhance(1 + 0.8 * score).save(folder / name)
            rows.writerow([name, f"{score:.3f}"])
    return manifest


def run(folder: Path) -> None:
    shards = folder / "shards"
    show_prep("naflex", write_corpus(folder), "-o", shards)
    loader = shardprep.loader(shards, batch_size=16, shuffle=True)
    model = Scorer()

    def loss_of(batch: dict[str, torch.Tensor]) -> torch.Tensor:
        predicted = model(batch["patches"], batch["attention_mask"])
        return nn.functional.mse_loss(predicted, batch["scores"])

    train(model, loader, loss_of, epochs=6, learning_rate=2e-4)
