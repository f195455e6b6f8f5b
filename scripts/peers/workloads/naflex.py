"""Photos as patches. A record holds the grid, then the pixels."""

from dataclasses import replace

import numpy as np
import simplejpeg
import torch
from PIL import Image

import shardprep
from scripts.bench.baselines.naflex import BUDGET, PATCH
from scripts.bench.jpegs import gather_photos
from scripts.corpora.photos import SIZE
from scripts.peers.batches import blank, normalize_into
from scripts.peers.digests import unpadded
from scripts.peers.records import HEADER, pack, sizes_in
from scripts.peers.workloads.workload import Workload
from shardprep.recipes.naflex import aspect_grid

_VALUES = 3 * PATCH**2


class Naflex(Workload):
    recipe, input_name = "naflex", "photo"
    default_inputs, peer_inputs, fewest_inputs = 1600, 300, 20
    exact_options = ("--resize", "exact")
    batch_size, step_seconds, model = 64, 0.05, "ViT-B/16"
    reading_target = 4

    def loader_options(self):
        return {"normalize": self.normalize}

    def forms(self):
        return {"naflex uint8": replace(self, normalize=False), "naflex float32": self}

    def write_corpus(self):
        return gather_photos(None, self.inputs, self.source)[1]

    def decoder(self):
        return jpeg_decoder(sorted(self.source.iterdir()), SIZE)

    def encoder(self, exact=False):
        paths = sorted(self.source.iterdir())
        return lambda numbers: [_encode(paths[number]) for number in numbers]

    def stored_records(self, dataset):
        for number, sample in enumerate(shardprep.open(dataset, normalize=False)):
            yield pack(sample["grid"], sample["patches"].numpy(), number=number)

    def collate(self, records):
        grids = np.array([sizes_in(record)[:2] for record in records])
        lengths = grids.prod(1)
        dtype = torch.float32 if self.normalize else torch.uint8
        patches = blank((len(records), int(lengths.max()), _VALUES), dtype)
        fill = normalize_into if self.normalize else np.copyto
        for row, record in zip(patches.numpy().reshape(len(records), -1), records, strict=True):
            pixels = np.frombuffer(record, np.uint8, offset=HEADER.size)
            fill(row[: len(pixels)], pixels)
            row[len(pixels) :] = 0
        mask = (np.arange(patches.shape[1]) < lengths[:, None]).astype(np.float32)
        return {"patches": patches, "attention_mask": mask, "spatial_shapes": grids}

    def without_padding(self, batch):
        lengths = batch["spatial_shapes"].prod(1)
        padded = ("patches", "attention_mask")
        return batch | {name: unpadded(batch[name], lengths, 0) for name in padded}


def jpeg_decoder(paths, size):
    """Into reused memory, with the settings that give Pillow's pixels."""
    memory = np.ones(4 * size[0] * size[1], np.uint8)

    def decode(numbers):
        for number in numbers:
            data = paths[number].read_bytes()
            simplejpeg.decode_jpeg(data, "RGB", fastdct=False, fastupsample=False, buffer=memory)

    return decode


def _encode(path):
    with Image.open(path) as image:
        rows, columns = aspect_grid(image.height, image.width, BUDGET)
        # Converting an image that is RGB already would copy it.
        rgb = image if image.mode == "RGB" else image.convert("RGB")
        resized = rgb.resize((columns * PATCH, rows * PATCH), Image.Resampling.BILINEAR)
    patches = np.asarray(resized).reshape(rows, PATCH, columns, 3 * PATCH).swapaxes(1, 2)
    return pack((rows, columns), np.ascontiguousarray(patches))
