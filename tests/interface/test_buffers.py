import numpy as np
import pytest
import torch

from shardprep.interface.buffers import BufferPool

SHAPE = (8, 256, 256)


def test_memory_is_reused_once_nothing_refers_to_it():
    pool = BufferPool()
    pool.empty(SHAPE, np.uint8).fill(7)
    assert (pool.empty((7, 256, 256), np.uint8) == 7).all()


@pytest.mark.parametrize(
    "view",
    [
        lambda array: array[2:, ::3],
        lambda array: array.reshape(-1).view(np.int8),
        lambda array: torch.from_numpy(array)[3].detach(),
        lambda array: torch.from_numpy(array).numpy()[1],
    ],
)
def test_memory_is_not_reused_while_a_view_lives(view):
    pool = BufferPool()
    array = pool.empty(SHAPE, np.uint8)
    array.fill(7)
    kept = view(array)
    del array
    pool.empty(SHAPE, np.uint8).fill(0)
    assert (kept == 7).all()
