"""TinyDoc's batches straight from image files, with Pillow and transformers' fast tokenizer."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import AutoTokenizer

Batch = dict[str, torch.Tensor]

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIDE = 384
MAX_LENGTH, TOKENS_PER_TILE = 2048, 64
_MOST_ACROSS = 2
_MEAN = _STD = 0.5
_PLACEHOLDER = "<image>"
_IGNORED = -100


class OnlineDocs:
    """The manifest and the tokenizer are read here, as training reads them only once."""

    def __init__(self, manifest: Path) -> None:
        self._root = manifest.parent
        self._rows = [json.loads(line) for line in manifest.read_text("utf-8").splitlines()]
        # Idle threads spin, which would be charged to the baseline.
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        self._tokenizer = AutoTokenizer.from_pretrained(TOKENIZER, use_fast=True)
        self._tokenizer.add_tokens([_PLACEHOLDER], special_tokens=True)
        self._image_id = self._tokenizer.convert_tokens_to_ids(_PLACEHOLDER)

    def batches(self, count: int, batch_size: int) -> Iterator[Batch]:
        """The first `count` rows, in order."""
        for start in range(0, count, batch_size):
            rows = self._rows[start : min(start + batch_size, count)]
            pages = [load_tiles(self._root / row["image_path"]) for row in rows]
            texts = [
                row["text"].replace(_PLACEHOLDER, _PLACEHOLDER * (TOKENS_PER_TILE * len(tiles)))
                for row, tiles in zip(rows, pages, strict=True)
            ]
            yield self._tokenize(texts) | _pad_tiles(pages)

    def _tokenize(self, texts: list[str]) -> Batch:
        # "np" is quicker than "pt".
        encoded = self._tokenizer(
            texts, padding=True, truncation=True, max_length=MAX_LENGTH, return_tensors="np"
        )
        ids, mask = (torch.from_numpy(encoded[name]) for name in ("input_ids", "attention_mask"))
        labels = ids.masked_fill((mask == 0) | (ids == self._image_id), _IGNORED)
        return {"input_ids": ids, "attention_mask": mask, "labels": labels}


def load_tiles(path: Path) -> list[torch.Tensor]:
    """The overview, then the details row by row, as uint8 views of shape (3, SIDE, SIDE)."""
    with Image.open(path) as image:
        # Converting an image that is RGB already would copy it.
        page = image if image.mode == "RGB" else image.convert("RGB")
        tiles = [planes_of(page.resize((SIDE, SIDE), Image.Resampling.BILINEAR))]
        if max(page.size) > SIDE:
            strips = planes_of(_on_canvas(page)).split(SIDE, 1)
            tiles += [tile for strip in strips for tile in strip.split(SIDE, 2)]
    return tiles


def _on_canvas(page: Image.Image) -> Image.Image:
    width, height = (SIDE * min(_MOST_ACROSS, math.ceil(side / SIDE)) for side in page.size)
    scale = min(width / page.width, height / page.height)
    size = int(page.width * scale), int(page.height * scale)
    canvas = Image.new("RGB", (width, height), "white")
    corner = (width - size[0]) // 2, (height - size[1]) // 2
    canvas.paste(page.resize(size, Image.Resampling.BILINEAR), corner)
    return canvas


def planes_of(image: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def _pad_tiles(pages: Sequence[Sequence[torch.Tensor]]) -> Batch:
    counts = torch.tensor([len(tiles) for tiles in pages])
    most = int(counts.max())
    values = torch.empty(len(pages), most, 3, SIDE, SIDE)
    for row, tiles in zip(values, pages, strict=True):
        # A tile at a time and in place, so that it stays in the cache and is never stacked.
        for slot, tile in zip(row, tiles, strict=False):
            slot.copy_(tile).div_(255).sub_(_MEAN).div_(_STD)
        row[len(tiles) :] = 0
    return {"pixel_values": values, "tile_mask": torch.arange(most) < counts[:, None]}
