"""Bytes to normalised floats: `(byte / 255 - mean) / std` in float32, bit for bit."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardprep import kernels


class Normalizer:
    """For rows of `width` values in which the three channels alternate."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], width: int) -> None:
        means, stds = np.array(mean, np.float32), np.array(std, np.float32)
        steps = [(np.divide, np.full(3, 255, np.float32)), (np.subtract, means), (np.divide, stds)]
        if all(math.frexp(value)[0] == 0.5 for value in std):
            # Scaling by a power of two rounds nothing, so it can come first and save a pass.
            steps = [(np.divide, 255 * stds), (np.subtract, means / stds)]
        self._steps = [(step, _operand(values, width)) for step, values in steps]
        self._table = (np.arange(256, dtype=np.float32) / 255 - means[:, None]) / stds[:, None]

    def __call__(self, pixels: NDArray[np.uint8], out: NDArray[np.float32]) -> None:
        if kernels.native:
            kernels.native.look_up_pixels(pixels, self._table, out)
            return
        # Casting first is quicker than letting the first step cast.
        np.copyto(out, pixels)
        for step, operand in self._steps:
            step(out, operand, out)


def _operand(channels: NDArray[np.float32], width: int) -> NDArray[np.float32]:
    if (channels == channels[0]).all():
        return np.array(channels[0])
    return np.tile(channels, width // 3)
