"""The example in docs/own-recipes.md, run as it is printed."""

import importlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import shardprep
from tests.batches import assert_same, ids_of
from tests.commands import contents, prep
from tests.corpora import write_photos

PAGE = (Path(__file__).parents[3] / "docs/own-recipes.md").read_text()
EXAMPLE, USAGE, ROW_EXAMPLE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
FLAGS = ["--window", "16", "--shard-size", "12kB", "--workers", "2"]
OPTIONS = {"window": 16, "shard_size": "12kB", "workers": 1}


def write_logs(folder, label, count):
    """Returns the samples that they should give, by id."""
    random, expected = np.random.default_rng(count), {}
    (folder / label).mkdir(parents=True)
    for number in range(count):
        path = f"{label}/{number:02}.csv"
        rows = random.integers(-99, 99, (random.integers(1, 50), 3)).astype(np.float32)
        np.savetxt(folder / path, rows, "%d", ",")
        windows = torch.from_numpy(rows - rows.mean(axis=0)).split(16)
        for at, window in enumerate(windows):
            expected[f"{path}#{at}"] = {"signal": window, "label": label, "__id__": f"{path}#{at}"}
    return expected


def python(folder, *arguments, status=0):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert result.returncode == status, result.stderr
    return result


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("sensors")
    (root / "sensors.py").write_text(EXAMPLE)
    expected = write_logs(root / "logs", "run", 14) | write_logs(root / "logs", "walk", 11)
    (root / "logs/broken.csv").write_text("1,two,3\n")
    python(root, "sensors.py", "logs", "-o", "out", *FLAGS)
    return SimpleNamespace(root=root, logs=root / "logs", out=root / "out", expected=expected)


@pytest.fixture
def sensors(made, monkeypatch):
    monkeypatch.syspath_prepend(made.root)
    yield importlib.import_module("sensors")
    del sys.modules["sensors"]


@pytest.mark.slow
def test_the_script_gives_the_same_bytes_on_ray(made):
    python(made.root, "sensors.py", "logs", "-o", "on-ray", "--engine", "ray", *FLAGS)
    assert contents(made.root / "on-ray") == contents(made.out)


def test_the_example_is_under_50_lines():
    assert len(EXAMPLE.splitlines()) < 50


def test_the_script_stores_every_window_and_rejects_the_bad_file(made, sensors):
    dataset = shardprep.open(made.out)
    assert dataset.recipe == sensors.Sensors(window=16)
    assert dataset.manifest.shards > 3
    assert_same(list(dataset), list(made.expected.values()))
    assert json.loads((made.out / "rejected.jsonl").read_text())["source"] == "broken.csv"


@pytest.mark.slow
def test_the_usage_runs_as_printed(made):
    python(made.root, "-c", USAGE + "assert signal.shape[0] == len(lengths) == len(labels)")


@pytest.mark.processes
def test_the_module_gives_the_same_bytes_as_the_script(made, sensors, tmp_path):
    shardprep.prepare("sensors", made.logs, tmp_path, **OPTIONS)
    assert contents(tmp_path) == contents(made.out)


@pytest.mark.slow
def test_parts_of_script_and_module_merge_and_verify_without_the_class(made, sensors, tmp_path):
    python(made.root, "sensors.py", "logs", "-o", tmp_path, *FLAGS, "--part", "1/2")
    shardprep.prepare(sensors.Sensors, made.logs, tmp_path, part="0/2", **OPTIONS)
    prep("merge", tmp_path)
    assert contents(tmp_path) == contents(made.out)
    assert "is whole" in prep("verify", tmp_path).stderr
    assert "sensors" in prep("info", tmp_path).stdout


@pytest.mark.slow
def test_appends_put_new_files_last(made, sensors, tmp_path):
    logs, out = (shutil.copytree(each, tmp_path / each.name) for each in (made.logs, made.out))
    expected = made.expected | write_logs(logs, "jump", 3)
    python(made.root, "sensors.py", logs, "-o", out, *FLAGS, "--append")
    expected |= write_logs(logs, "climb", 2)
    shardprep.prepare("sensors", logs, out, append=True, **OPTIONS)
    assert_same(list(shardprep.open(out)), list(expected.values()))
    refused = python(made.root, "sensors.py", logs, "-o", out, "--append", status=1)
    assert "--window" in refused.stderr


@pytest.mark.slow
def test_a_bucket_gives_the_same_bytes_as_a_folder(made, sensors, s3, bucket, tmp_path):
    s3.upload(made.logs, f"{bucket}/logs")
    shardprep.prepare("sensors", f"{bucket}/logs", tmp_path, **OPTIONS)
    assert contents(tmp_path) == contents(made.out)


def test_two_ranks_see_each_sample_once_in_the_collated_batches(made, sensors):
    dataset, seen = shardprep.open(made.out), []
    for rank in range(2):
        loader = shardprep.loader(dataset, 5, True, rank=rank, world_size=2, with_ids=True)
        for ids, batch in loader:
            assert list(batch) == ["signal", "signal_lengths", "label"]
            assert_same(batch, dataset.collate([made.expected[each] for each in ids]))
            seen += ids
    assert seen != list(made.expected)
    assert sorted(seen) == sorted(made.expected)


def test_resuming_equals_no_interruption(made, sensors):
    whole, first, second = (shardprep.loader(made.out, 5, True, with_ids=True) for _ in range(3))
    batches = iter(first)
    begun = [next(batches)[0] for _ in range(3)]
    second.load_state_dict(first.state_dict())
    assert begun + ids_of(second) == ids_of(whole)


def test_a_split_shares_out_the_samples(made, sensors):
    sides = shardprep.open(made.out).split(10)
    train, held_out = (ids_of(shardprep.loader(side, 99, with_ids=True))[0] for side in sides)
    assert len(held_out) == 10
    assert sorted(train + held_out) == sorted(made.expected)


def test_batches_by_length_keep_their_budget(made, sensors):
    batches = list(shardprep.loader(made.out, shuffle=True, max_batch_length=48, with_ids=True))
    assert max(batch["signal"][..., 0].numel() for _, batch in batches) == 48
    assert max(len(ids) for ids, _ in batches) > 3
    assert sorted(each for ids, _ in batches for each in ids) == sorted(made.expected)


def test_without_the_class_the_error_says_to_import_it(made):
    with pytest.raises(shardprep.DatasetError, match=r"(?s)'sensors'.*import the module"):
        shardprep.open(made.out)


def test_preparing_imports_no_torch(made, tmp_path):
    program = (
        "import sys, shardprep, sensors\n"
        "from shardprep import LOCATION, Collator, Input, Recipe\n"
        "from shardprep import Record, Rejection, Survey, Tally\n"
        "shardprep.prepare('sensors', 'logs', sys.argv[1], workers=1)\n"
        "assert 'torch' not in sys.modules"
    )
    python(made.root, "-c", program, tmp_path)


@pytest.mark.slow
def test_a_class_in_a_script_reaches_spawned_dataloader_workers(made):
    reading = """
    import torch
    dataset = shardprep.open("out")
    loader = torch.utils.data.DataLoader(
        dataset, 99, collate_fn=dataset.collate, num_workers=1, multiprocessing_context="spawn"
    )
    print(sum(len(batch["label"]) for batch in loader))"""
    (made.root / "train.py").write_text(EXAMPLE.replace("shardprep.command(Sensors)", reading))
    assert int(python(made.root, "train.py").stdout) == len(made.expected)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["local", "ray"])
def test_the_example_of_rows_runs_as_printed(tmp_path, engine):
    (tmp_path / "thumbnails.py").write_text(ROW_EXAMPLE)
    names = [*write_photos(tmp_path, 2), "train.csv"]
    (tmp_path / "train.csv").write_text("photo,caption\n" + "".join(f"{n},hi\n" for n in names))
    flags = ["--columns", "image=photo,text=caption", "--engine", engine, "--workers", "2"]
    python(tmp_path, "thumbnails.py", "train.csv", "-o", "out", *flags)
    described = shardprep.info(tmp_path / "out")
    assert (described["columns"], described["rejected"]) == ({"text": 2}, 1)
