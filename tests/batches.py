"""Comparing samples and batches, however they are nested."""

import numpy as np
import torch


def assert_same(actual, expected):
    """Equal in structure, types and every bit."""
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(list(actual.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for left, right in zip(actual, expected, strict=True):
            assert_same(left, right)
    elif isinstance(expected, torch.Tensor):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        assert actual == expected


def ids_of(loader):
    """The ids of each batch of one epoch."""
    return [ids for ids, _ in loader]


def flat(batches):
    return [sample for ids in ids_of(batches) for sample in ids]
