import json
import re
import shutil

import pytest

from tests.commands import prep

pytestmark = pytest.mark.usefixtures("first_run")


def test_info_gives_the_true_counts_as_json(home):
    described = json.loads(prep("info", home / "out", "--json").stdout)
    sizes = [path.stat().st_size for path in home.glob("out/*.tar")]
    counts = [described[name] for name in ("recipe", "samples", "rejected", "shards", "bytes")]
    assert counts == ["naflex", 6, 1, len(sizes), sum(sizes)]


def test_info_shows_counts_and_options_as_a_table(home):
    table = prep("info", home / "out").stdout
    assert re.search(r"samples +6", table)
    assert re.search(r"--max-patches +256", table)


def test_verify_passes_a_whole_dataset(home):
    assert "out is whole: 6 samples" in prep("verify", "out", cwd=home).stderr


def test_verify_names_every_damaged_shard(home, tmp_path):
    out = shutil.copytree(home / "out", tmp_path / "out")
    (out / "shard-000000.tar").unlink()
    data = bytearray((out / "shard-000001.tar").read_bytes())
    data[5000] ^= 1
    (out / "shard-000001.tar").write_bytes(data)
    message = prep("verify", out, status=1).stderr
    assert "shard-000000.tar is missing" in message
    assert "shard-000001.tar fails its checksum" in message


@pytest.mark.parametrize("command", ["info", "verify"])
def test_a_folder_that_is_no_dataset_fails(home, command):
    assert "photos is not a dataset" in prep(command, "photos", status=1, cwd=home).stderr
