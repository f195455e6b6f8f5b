"""Aligned patches of PNG frames. A record holds one patch from each folder."""

import itertools

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

import shardprep
from scripts.bench.baselines.patches import JITTER, PATCH, THRESHOLD, grid_starts, load_planes
from scripts.corpora.frames import DISTINCT, FOLDERS, repeat_frames, write_frames
from scripts.peers.batches import blank
from scripts.peers.records import HEADER, pack
from scripts.peers.workloads.workload import Workload

_SIZE = (512, 512)
_SHAPE = (3, PATCH, PATCH)
# Patches to convert at a time, so that they stay in the cache between its steps.
_STRIDE = 32


class Patches(Workload):
    recipe, input_name = "patches", "frame"
    default_inputs, peer_inputs, fewest_inputs = 96 * DISTINCT, 16 * DISTINCT + 1, DISTINCT
    exact_options = ("--jitter", "0")
    batch_size, step_seconds, model = 256, 0.02, "a small U-Net"
    reading_target = 6

    def write_corpus(self):
        write_frames(self.folder / "originals", DISTINCT, _SIZE)
        repeat_frames(self.folder / "originals", self.source, self.inputs)
        return f"{self.inputs:,} synthetic frames of {_SIZE[0]}x{_SIZE[1]}, as three PNGs each"

    def decoder(self):
        frames = self._frames()

        def decode(numbers):
            for path in (path for number in numbers for path in frames[number]):
                with Image.open(path) as image:
                    image.load()

        return decode

    def encoder(self, exact=False):
        frames, jitter = self._frames(), 0 if exact else JITTER
        return lambda numbers: [each for number in numbers for each in _cut(frames[number], jitter)]

    def stored_records(self, dataset):
        numbers = itertools.count()
        for batch in shardprep.loader(dataset, self.batch_size, normalize=False):
            for patches in np.stack([batch[folder] for folder in FOLDERS], 1):
                yield pack((), patches, number=next(numbers))

    def collate(self, records):
        values = blank((len(FOLDERS), len(records), *_SHAPE), torch.float32)
        flat = values.numpy().reshape(len(FOLDERS), len(records), -1)
        for start in range(0, len(records), _STRIDE):
            some = records[start : start + _STRIDE]
            rows = np.frombuffer(b"".join(some), np.uint8).reshape(len(some), -1)
            fields = rows[:, HEADER.size :].reshape(len(some), len(FOLDERS), -1).swapaxes(0, 1)
            for out, pixels in zip(flat[:, start : start + _STRIDE], fields, strict=True):
                out[...] = pixels
                out /= 255
        # One tensor, since each costs a worker a round trip.
        return values

    def deliver(self, collated):
        return dict(zip(FOLDERS, collated, strict=True))

    def without_padding(self, batch):
        return batch

    def _frames(self):
        names = sorted(path.name for path in (self.source / "target").iterdir())
        return [[self.source / folder / name for folder in FOLDERS] for name in names]


def _cut(paths, jitter):
    frames = [load_planes(path).numpy() for path in paths]
    tops, lefts = (np.array(grid_starts(length, jitter)) for length in frames[0].shape[1:])
    squares = [sliding_window_view(frame, _SHAPE)[0] for frame in frames]
    masks = squares[FOLDERS.index("mask")][tops[:, None], lefts]
    rows, columns = np.nonzero(masks.sum((2, 3, 4), np.uint32) > THRESHOLD * 255 * np.prod(_SHAPE))
    kept = np.stack([each[tops[rows], lefts[columns]] for each in squares], 1)
    return [pack((), patches) for patches in np.ascontiguousarray(kept)]
