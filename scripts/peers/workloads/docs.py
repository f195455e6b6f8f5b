"""Scanned pages and prompts. A record holds the counts of tiles and ids, the ids, the tiles."""

import json

import numpy as np
import torch
from transformers import AutoTokenizer

import shardprep
from scripts.bench.baselines.docs import MAX_LENGTH, SIDE, TOKENIZER, TOKENS_PER_TILE, load_tiles
from scripts.corpora.pages import DISTINCT, SIZE, write_pages
from scripts.peers.batches import blank, normalize_into
from scripts.peers.digests import unpadded
from scripts.peers.records import HEADER, pack, sizes_in
from scripts.peers.workloads.naflex import jpeg_decoder
from scripts.peers.workloads.workload import Workload

_PLACEHOLDER = "<image>"
_IGNORED = -100


class Docs(Workload):
    recipe, input_name = "docs", "page"
    default_inputs, peer_inputs, fewest_inputs = 6 * DISTINCT, DISTINCT + 1, 4
    exact_options = ("--resize", "exact")
    batch_size, step_seconds, model = 8, 0.1, "a 256M vision-language model"
    reading_target = 4

    @property
    def source(self):
        return self.folder / "source" / "manifest.jsonl"

    def write_corpus(self):
        write_pages(self.source.parent, self.inputs, "scans")
        return f"{self.inputs:,} synthetic JPEG scans of {SIZE[0]}x{SIZE[1]}, with short prompts"

    def decoder(self):
        return jpeg_decoder(sorted(self.source.parent.glob("*.jpg")), SIZE)

    def encoder(self, exact=False):
        rows = [json.loads(line) for line in self.source.read_text("utf-8").splitlines()]
        tokenizer = AutoTokenizer.from_pretrained(TOKENIZER, use_fast=True)
        tokenizer.add_tokens([_PLACEHOLDER], special_tokens=True)

        def encode(row):
            tiles = torch.stack(load_tiles(self.source.parent / row["image_path"])).contiguous()
            text = row["text"].replace(_PLACEHOLDER, _PLACEHOLDER * (TOKENS_PER_TILE * len(tiles)))
            return _pack(tiles, tokenizer.encode(text, truncation=True, max_length=MAX_LENGTH))

        return lambda numbers: [encode(rows[number]) for number in numbers]

    def stored_records(self, dataset):
        for number, sample in enumerate(shardprep.open(dataset, normalize=False)):
            yield _pack(sample["pixel_values"], sample["input_ids"].tolist(), number)

    def collate(self, records):
        counts, lengths, _ = np.array([sizes_in(record) for record in records]).T
        values = blank((len(records), int(counts.max()), 3, SIDE, SIDE), torch.float32)
        ids = np.full((len(records), lengths.max()), self.facts["pad_id"])
        for row, text, record, length in zip(values.numpy(), ids, records, lengths, strict=True):
            text[:length] = np.frombuffer(record, np.uint16, length, HEADER.size)
            pixels = np.frombuffer(record, np.uint8, offset=HEADER.size + 2 * length)
            planes, slots = pixels.reshape(-1, SIDE**2), row.reshape(-1, SIDE**2)
            for slot, plane in zip(slots, planes, strict=False):
                normalize_into(slot, plane)
            slots[len(planes) :] = 0
        mask = np.arange(ids.shape[1]) < lengths[:, None]
        return {
            "input_ids": ids,
            "attention_mask": mask.astype(np.int64),
            "pixel_values": values,
            "labels": np.where(mask & (ids != self.facts["image_token_id"]), ids, _IGNORED),
            "tile_mask": np.arange(values.shape[1]) < counts[:, None],
        }

    def without_padding(self, batch):
        lengths, counts = batch["attention_mask"].sum(1), batch["tile_mask"].sum(1)
        padding = {
            "input_ids": (lengths, self.facts["pad_id"]),
            "attention_mask": (lengths, 0),
            "labels": (lengths, _IGNORED),
            "pixel_values": (counts, 0),
            "tile_mask": (counts, 0),
        }
        return {name: unpadded(value, *padding[name]) for name, value in batch.items()}


def _pack(tiles, ids, number=0):
    return pack((len(tiles), len(ids)), np.array(ids, np.uint16), tiles.numpy(), number=number)
