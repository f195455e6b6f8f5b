import functools
import shutil

import pytest

import shardprep
from tests.recipes.examples import EXAMPLES
from tests.showing.browser import chromium


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """A function from a recipe's name to a small dataset, which tests leave as it is."""

    @functools.cache
    def made(name):
        root = tmp_path_factory.mktemp(name)
        shardprep.prepare(*EXAMPLES[name](root), root / "out", workers=1, shard_size="100kB")
        return root / "out"

    return made


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    with chromium(program, tmp_path_factory.mktemp("profile")) as browser:
        yield browser
