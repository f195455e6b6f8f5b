import numpy as np
import pytest

from shardprep.fields.tokens import TokenTexts


def test_a_text_is_padded_but_never_cut(either_kernels):
    texts, both = TokenTexts(np.arange(5, dtype=np.uint16), np.array([2, 3])), np.arange(2)
    ids, mask = texts.padded(both, 3, 9)
    assert (ids.tolist(), mask.tolist()) == ([[0, 1, 9], [2, 3, 4]], [[1, 1, 0], [1, 1, 1]])
    with pytest.raises(ValueError, match="text"):
        texts.padded(both, 2, 9)
