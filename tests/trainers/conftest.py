import pytest

import shardprep
from tests.recipes.examples import EXAMPLES


@pytest.fixture(scope="session")
def datasets(tmp_path_factory):
    """A folder with a dataset of each recipe, under the recipe's name."""
    folder = tmp_path_factory.mktemp("datasets")
    for name, example in EXAMPLES.items():
        recipe, source = example(tmp_path_factory.mktemp(name))
        shardprep.prepare(recipe, source, folder / name, workers=1, shard_size="100kB")
    return folder


@pytest.fixture(scope="session")
def photos(datasets):
    """A dataset of 20 samples."""
    return datasets / "naflex"
