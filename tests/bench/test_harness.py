"""The benchmark harness runs. Its figures mean nothing at this size, so none is checked."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from scripts.bench.report import Row, Target
from scripts.bench.timing import Trial, time_trials

ROOT = Path(__file__).parents[2]


def bench(*arguments):
    command = [sys.executable, "-m", "scripts.bench", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def rows_of(tmp_path, *arguments):
    ended = bench(*arguments, "--quick", "--scale", 0.04, "--json", tmp_path / "report.json")
    assert ended.returncode == 0, ended.stderr
    [results] = json.loads((tmp_path / "report.json").read_text())["results"].values()
    assert all(row["label"] in ended.stdout for row in results["rows"])
    return {row["label"]: row for row in results["rows"]}


@pytest.mark.slow
def test_a_recipe_is_measured_beside_its_baseline(tmp_path):
    rows = rows_of(tmp_path, "naflex")
    assert rows["Reading uint8 against online"]["result"] in ("met", "missed")
    assert 190 < rows["Shards, per photo"]["median"] < 210


@pytest.mark.slow
def test_published_forms_are_measured_beside_loose_files(tmp_path):
    rows = rows_of(tmp_path, "sources")
    assert rows["Bytes fetched from Parquet in a bucket, over the source's"]["median"] > 0.99
    assert sum(row["target"] is not None for row in rows.values()) == 10


@pytest.mark.slow
def test_our_rates_are_compared_with_a_revision(tmp_path):
    rows = rows_of(tmp_path, "speech", "--against", "HEAD")
    assert {"Preparing, FLAC", "Preparing, WAV", "Reading zstd, FLAC"} < rows.keys()
    reading = rows["Reading batches of 32, FLAC"]
    ours, _, theirs, *_ = reading["note"].replace(",", "").split()
    assert reading["median"] == pytest.approx(float(ours) / float(theirs), rel=0.02)
    assert reading["result"] == ("missed" if reading["median"] < 0.9 else "met")


@pytest.mark.slow
def test_an_unknown_revision_is_refused_in_one_message():
    ended = bench("--against", "no-such-revision")
    assert ended.returncode == 1
    assert ended.stderr.startswith("error: git finds no commit 'no-such-revision'.")


def test_a_row_is_judged_by_the_median_of_its_rounds():
    def verdict(*values):
        return Row("", np.array(values), Target("at least", 0.9)).verdict

    assert [verdict(0.1, 0.9, 1), verdict(0.8, 0.89, 5)] == ["met", "missed"]
    assert verdict(np.nan) == "not measured"


def test_trials_take_turns_and_a_slow_setting_drops_out():
    calls = []

    def trial(name, seconds, group=None):
        return Trial(name, lambda: calls.append(name) or {"wall": seconds}, group)

    trials = {"a": trial("a", 1, "workers"), "b": trial("b", 2, "workers"), "c": trial("c", 9)}
    timings = time_trials(trials, 3)
    assert "".join(calls) == "abcacac"
    assert [timing.best for timing in timings.values()] == [True, False, True]
    assert len(time_trials(trials, 9, deadline=time.monotonic())["a"].wall) == 2
