"""Our shards through other people's readers, with no code of ours."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import webdataset

import shardprep
from shardprep.read.catalog import Catalog
from shardprep.storage import open_folder
from tests.recipes.examples import EXAMPLES

LOAD = """
import json, sys, datasets
for out in sys.argv[1:]:
    with open(f"{out}.json", "w") as file:
        json.dump(list(datasets.load_dataset(out, split="train")), file)
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("readers")
    for name, example in EXAMPLES.items():
        (source := root / f"{name}-source").mkdir()
        shardprep.prepare(*example(source), root / name, workers=1, shard_size="100kB")
    return root


@pytest.fixture(scope="module")
def loaded_by_datasets(root):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HOME": str(root / "hf")}
    command = [sys.executable, "-c", LOAD, *(str(root / name) for name in EXAMPLES)]
    result = subprocess.run(command, env={**os.environ, **offline}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return {name: json.loads((root / f"{name}.json").read_text()) for name in EXAMPLES}


def stored(out):
    """Each record's arrays by member name, as our index finds them."""
    table = Catalog(open_folder(out)).table
    for number in table.with_samples():
        index, tar = table.index(number), (out / f"shard-{number:06d}.tar").read_bytes()
        for record in range(index.totals.records):
            places = {name: index.place(name, record) for name in index.members if name != "json"}
            yield {
                f"{name}.npy": np.ndarray(place.shape, place.dtype, tar, place.offset)
                for name, place in places.items()
            }


def assert_holds(records, out):
    for record, arrays in zip(records, stored(out), strict=True):
        assert {"id", "ids", "rows"} & record["json"].keys()
        for name, array in arrays.items():
            np.testing.assert_array_equal(record[name], array)


@pytest.mark.parametrize("name", EXAMPLES)
def test_stock_webdataset_decodes_every_array(root, name):
    shards = sorted(map(str, (root / name).glob("shard-*.tar")))
    assert_holds(webdataset.WebDataset(shards, shardshuffle=False).decode(), root / name)


@pytest.mark.parametrize("name", EXAMPLES)
def test_hugging_face_datasets_loads_the_folder(root, loaded_by_datasets, name):
    assert_holds(loaded_by_datasets[name], root / name)


@pytest.mark.parametrize("name", EXAMPLES)
def test_tar_unpacks_files_that_numpy_loads(root, name, tmp_path):
    for shard in (root / name).glob("shard-*.tar"):
        result = subprocess.run(["tar", "-xf", shard, "-C", tmp_path], capture_output=True)
        assert (result.returncode, result.stderr) == (0, b"")
    records = [
        {"json": json.loads(fields.read_text())}
        | {
            file.name.partition(".")[2]: np.load(file)
            for file in tmp_path.glob(f"{fields.stem}.*.npy")
        }
        for fields in sorted(tmp_path.glob("*.json"))
    ]
    assert_holds(records, root / name)
