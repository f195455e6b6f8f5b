import shutil

import pytest

import shardprep
from tests.corpora import write_photos


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """A dataset of 50 samples in several shards, and its ids in order."""
    root = tmp_path_factory.mktemp("prepared")
    ids = write_photos(root / "photos", 50)
    shardprep.prepare(shardprep.Naflex(max_patches=32), root / "photos", root / "out", workers=1)
    return root / "out", ids


@pytest.fixture
def out(prepared):
    return prepared[0]


@pytest.fixture
def ids(prepared):
    return prepared[1]


@pytest.fixture
def copy(out, tmp_path):
    return shutil.copytree(out, tmp_path / "copy")
