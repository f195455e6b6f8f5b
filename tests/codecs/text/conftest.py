import functools

import numpy as np
import pytest

from shardprep.codecs.text.loading import load_tokenizer


@pytest.fixture(scope="session")
def spec_of():
    return functools.cache(load_tokenizer)


@pytest.fixture(scope="session")
def reference_of():
    from transformers import AutoTokenizer

    return functools.cache(AutoTokenizer.from_pretrained)


@pytest.fixture(scope="session")
def assert_encodes():
    def check(encoder, texts, expected, most=10**9):
        ids, lengths = encoder.encode([text.encode() for text in texts], most)
        assert lengths.tolist() == [len(run) for run in expected]
        runs = np.split(ids, np.minimum(lengths, most).cumsum())
        assert [run.tolist() for run in runs] == [*(run[:most] for run in expected), []]

    return check
