import numpy as np
import pytest
import torch

from shardprep.fields.pixels import Normalizer


@pytest.mark.parametrize(
    ("mean", "std"),
    [
        ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
        ((0, 0, 0), (1, 1, 1)),
        ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ((0.1, 0.2, 0.3), (0.25, 2, 0.5)),
    ],
)
def test_every_byte_normalises_to_the_float_that_torch_gives(mean, std, either_kernels):
    pixels = (np.arange(260) % 256).astype(np.uint8).repeat(3).reshape(-1, 3)
    expected = (torch.from_numpy(pixels) / 255 - torch.tensor(mean)) / torch.tensor(std)
    out = np.empty((65, 12), np.float32)
    Normalizer(mean, std, 12)(pixels.reshape(65, 12), out)
    assert out.tobytes() == expected.numpy().tobytes()


@pytest.mark.parametrize("std", [1, 0.5, 0.25, 2.0**-16, 2.0**16, 2.0**-100, 0.229])
@pytest.mark.parametrize("mean", [0, 0.5, 0.485])
def test_every_byte_is_normalised_to_the_last_bit(mean, std, either_kernels):
    pixels, out = np.arange(256, dtype=np.uint8).repeat(3), np.empty(768, np.float32)
    Normalizer([mean] * 3, [std] * 3, 768)(pixels, out)
    assert (out == (pixels / np.float32(255) - np.float32(mean)) / np.float32(std)).all()
