"""Datasets and checkpoints that a release wrote open in every later one."""

import json

import pytest

import shardprep
from shardprep.format.manifest import FORMAT_VERSION
from tests.format.released.write import HERE, described, loader_of
from tests.recipes.examples import EXAMPLES


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", EXAMPLES)
def test_a_released_dataset_opens_whole_and_resumes(version, name):
    out = HERE / str(version) / name
    expected = json.loads(out.with_suffix(".json").read_text())
    shardprep.verify(out)
    assert described(list(shardprep.open(out))) == expected["samples"]
    assert described(list(loader_of(out))) == expected["batches"]
    resumed = loader_of(out)
    resumed.load_state_dict(expected["state after one batch"])
    assert described(list(resumed)) == expected["batches"][1:] != []
