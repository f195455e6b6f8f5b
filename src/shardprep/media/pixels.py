"""Arithmetic on pixels. Normalising is `(byte / 255 - mean) / std` in float32, bit for bit."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardprep import kernels
from shardprep.interface import Conversion
from shardprep.interface.buffers import BufferPool

_POWERS_OF_TWO = frozenset(2.0**exponent for exponent in range(-16, 17))


class Normalizer:
    """For rows of `width` values in which the three channels alternate."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], width: int) -> None:
        means, stds = np.array(mean, np.float32), np.array(std, np.float32)
        self._steps = np.array([np.ones(3), means, stds], np.float32)
        if _POWERS_OF_TWO.issuperset(std):
            # Scaling by a power of two rounds nothing, so it can come first and save a division.
            self._steps = np.array([1 / stds, means / stds, np.ones(3)], np.float32)
        self.conversion = Conversion("pixels", self._steps)
        self._width = width
        self._operands: list[NDArray[np.float32]] = []  # Made when pixels vouch for the width.

    def __call__(self, pixels: NDArray[np.uint8], out: NDArray[np.float32]) -> None:
        if kernels.native:
            kernels.native.scale_pixels(pixels, self._steps, out)
            return
        if not self._operands:
            steps = (255 / self._steps[0], *self._steps[1:])
            self._operands = [_operand(channels, self._width) for channels in steps]
        first, shift, second = self._operands
        np.copyto(out, pixels)  # Casting first is quicker than letting the division cast.
        out /= first
        out -= shift
        if (second != 1).any():
            out /= second


def _operand(channels: NDArray[np.float32], width: int) -> NDArray[np.float32]:
    if (channels == channels[0]).all():
        return np.array(channels[0])
    return np.tile(channels, width // 3)


class PlaneNormalizer:
    """The same for contiguous images whose last three axes are (3, height, width)."""

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        self._planes = [Normalizer([m] * 3, [s] * 3, 3) for m, s in zip(mean, std, strict=True)]

    def conversion(self, side: int) -> Conversion:
        steps = np.stack([plane.conversion.numbers for plane in self._planes])
        return Conversion("planes", steps, side * side)

    def __call__(self, pixels: NDArray[np.uint8], out: NDArray[np.float32]) -> None:
        shape = (-1, pixels.shape[-2] * pixels.shape[-1])
        for number, (plane, floats) in enumerate(
            zip(pixels.reshape(shape), out.reshape(shape), strict=True)
        ):
            self._planes[number % 3](plane, floats)


def to_planes(pixels: NDArray[np.uint8], pool: BufferPool) -> NDArray[np.uint8]:
    """A contiguous (height, width, 3) image as (3, height, width)."""
    planes = pool.empty((3, *pixels.shape[:2]), np.uint8)
    if kernels.native:
        kernels.native.to_planes(pixels, planes)
    else:
        planes[:] = pixels.transpose(2, 0, 1)
    return planes
