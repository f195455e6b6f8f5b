"""Learn to answer a question about a form, from its tiles and a prompt."""

import json
import random
from pathlib import Path
from statistics import fmean

import torch
from PIL import Image, ImageDraw
from torch import nn

import shardprep
from scripts.corpora.tokenizer import write_tokenizer
from scripts.demo.steps import show_prep, train

Batch = dict[str, torch.Tensor]

FORMS = 256
# They make 5, 5 and 3 tiles, so batches are padded and the tile mask matters.
SIZES = [(96, 128), (128, 96), (32, 96)]
TILE, PATCH = 32, 16
# A stamp's colour gives the answer, and no prompt does.
STAMPS = {"red": "overdue", "green": "paid in full", "blue": "copy", "orange": "sent back"}
PROMPTS = ["<image> What does the stamp mean?", "Read this form: <image> What is its status?"]


class Reader(nn.Module):
    """Puts patches where the image tokens are, and scores the next token from all before it."""

    def __init__(self, image_token: int, width: int = 32) -> None:
        super().__init__()
        self.image_token = image_token
        self.patches = nn.Conv2d(3, width, PATCH, stride=PATCH)
        self.tokens = nn.Embedding(image_token + 1, width)
        self.layer = nn.TransformerEncoderLayer(
            width, 4, 2 * width, dropout=0, batch_first=True, norm_first=True
        )
        self.head = nn.Linear(width, image_token + 1)

    def forward(self, ids: torch.Tensor, tiles: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        # Paper is +1. Measured from there, only the ink gives a signal.
        seen = self.patches(1 - tiles[real]).flatten(2).mT
        inputs = self.tokens(ids).masked_scatter((ids == self.image_token)[..., None], seen)
        # Padding comes last, so the causal mask hides it too.
        causal = nn.Transformer.generate_square_subsequent_mask(ids.shape[1])
        return self.head(self.layer(inputs, causal, is_causal=True))


def draw_form(rng: random.Random, size: tuple[int, int], colour: str) -> Image.Image:
    width, height = size
    form = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(form)
    for top in range(6, height - 6, 8):
        draw.line((4, top, rng.randrange(width // 2, width - 4), top), "grey")
    across = min(size) // 2
    left, top = rng.randrange(width - across), rng.randrange(height - across)
    draw.ellipse((left, top, left + across, top + across), colour)
    return form


def write_corpus(folder: Path) -> Path:
    (folder / "forms").mkdir()
    rng = random.Random(0)
    manifest = folder / "forms.jsonl"
    with manifest.open("w") as file:
        for number in range(FORMS):
            name, colour = f"forms/{number:03d}.png", rng.choice(list(STAMPS))
            draw_form(rng, rng.choice(SIZES), colour).save(folder / name)
            row = {"image_path": name, "text": rng.choice(PROMPTS), "status": STAMPS[colour]}
            print(json.dumps(row), file=file)
    return manifest


def run(folder: Path) -> None:
    shards, tokenizer = folder / "shards", folder / "tokenizer"
    # `<image>` is added to the tokenizer, so it takes the first free id.
    model = Reader(image_token=write_tokenizer(tokenizer, [*PROMPTS, *STAMPS.values()]))
    tiling = "--tile-size", TILE, "--image-tokens-per-tile", (TILE // PATCH) ** 2
    options = "--tokenizer", tokenizer, "--answer", "status", *tiling
    show_prep("docs", write_corpus(folder), *options, "-o", shards)
    loader = shardprep.loader(shards, batch_size=16, shuffle=True)

    def loss_of(batch: Batch) -> torch.Tensor:
        scores = model(batch["input_ids"], batch["pixel_values"], batch["tile_mask"])
        return nn.functional.cross_entropy(scores[:, :-1].mT, batch["labels"][:, 1:])

    train(model, loader, loss_of, epochs=6, learning_rate=0.005)

    # The wording of the answers alone would halve the loss, without a look at the page.
    with torch.no_grad():
        seeing = fmean(loss_of(batch).item() for batch in loader)
        blind = fmean(loss_of(_blanked(batch)).item() for batch in loader)
    change = f"from {seeing:.4f} to {blind:.4f}"
    if not blind > 2 * seeing:
        raise SystemExit(
            f"error: blank pages should at least double the loss, which went {change}."
        )
    print(f"On blank pages it rises {change}, so the answers come from the tiles.")


def _blanked(batch: Batch) -> Batch:
    return batch | {"pixel_values": torch.ones_like(batch["pixel_values"])}
