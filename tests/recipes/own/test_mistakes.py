"""Each mistake in a user's class gets one message that says what to do."""

import inspect
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

import shardprep
from shardprep import DatasetError, JobError, OptionError
from shardprep.write.settings import Settings

ABSENT = object()


def define(types=None, **members):
    usual = {"name": "mine", "suffixes": (".txt",), "encode": lambda self, data: {"n": len(data)}}
    body = {key: value for key, value in (usual | members).items() if value is not ABSENT}
    return type("Mine", (shardprep.FileRecipe,), {**body, "__annotations__": types or {}})


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"name": ABSENT}, "Add to the class: name = 'mine'"),
        ({"name": "naflex"}, "belongs to a built-in recipe"),
        ({"types": {"name": str}}, "Write it without one"),
        ({"suffixes": ABSENT}, "how the names of its inputs end"),
        ({"suffixes": "*.txt"}, "how the names of its inputs end"),
        ({"encode": ABSENT}, "Define: encode"),
        ({"__init__": lambda self: None}, "Declare each as a field"),
        ({"types": {"limit": int}, "limit": 3}, "option 'limit', a word that every recipe"),
        ({"types": {"size": int}}, "needs the option 'size'"),
        ({"types": {"tags": list}, "tags": []}, "default_factory"),
        ({"types": {"vocab": Path}, "vocab": Path("v")}, "option vocab of mine .* not JSON"),
        ({"types": {"most": float}, "most": float("nan")}, "not JSON"),
        ({"types": {"table": tuple}, "table": ({1: "a"},)}, "not JSON"),
    ],
)
def test_a_mistake_in_the_class_is_named_every_time(texts, tmp_path, members, message):
    recipe = define(**members)
    for _ in range(2):
        with pytest.raises(OptionError, match=message):
            shardprep.prepare(recipe, texts, tmp_path / "out")


SHARED = {
    name
    for function in (shardprep.prepare, shardprep.estimate, Settings)
    for name, parameter in inspect.signature(function).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY
}


@pytest.mark.parametrize("name", [*sorted(SHARED), "cls", "dry_run"])
def test_an_option_named_as_a_job_setting_is_never_swallowed(texts, tmp_path, capsys, name):
    recipe, out = define({name: float}, **{name: 1.0}), tmp_path / "out"
    for act in (shardprep.prepare, shardprep.estimate):
        with pytest.raises(OptionError, match="Give the option another name"):
            act(recipe, texts, out, **{name: 600.0})
    with pytest.raises(SystemExit, match="2"):
        shardprep.command(recipe, [str(texts), "-o", str(out)])
    assert "Give the option another name" in capsys.readouterr().err
    assert not out.exists()


def test_an_option_named_input_timeout_works_when_it_is_given_to_the_class(texts, tmp_path):
    recipe = define({"input_timeout": int}, encode=lambda self, data: {"n": self.input_timeout})
    with pytest.raises(OptionError, match=r"Mine\(input_timeout=\.\.\.\)"):
        shardprep.prepare(recipe(input_timeout=7), texts, tmp_path / "out", input_timeout=9)
    shardprep.prepare(recipe(input_timeout=7), texts, tmp_path / "out", workers=1)
    assert shardprep.open(tmp_path / "out", recipe=recipe)[0]["n"] == 7


def test_two_options_cannot_share_a_flag(texts, tmp_path, capsys):
    recipe = define({"cache": bool, "no_cache": bool}, cache=True, no_cache=False)
    with pytest.raises(SystemExit, match="2"):
        shardprep.command(recipe, [str(texts), "-o", str(tmp_path / "out"), "--no-cache"])
    assert "flag --no-cache is also another's" in capsys.readouterr().err


def test_a_source_that_is_one_file_is_refused(texts, tmp_path):
    with pytest.raises(shardprep.SourceError, match="Give a folder"):
        shardprep.prepare(define(), texts / "a.txt", tmp_path / "out")


def test_a_decorator_that_is_not_frozen_is_told_to_go():
    with pytest.raises(OptionError, match="Remove the decorator"):
        dataclass(define())


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (None, "gave NoneType, not a sample"),
        (np.zeros(2), "gave ndarray, not a sample"),
        ({"x": torch.zeros(2)}, r"Call \.numpy\(\)"),
        ({"x": np.array([None])}, "'x' as an array of object"),
        ({"x": b"raw"}, "np.frombuffer"),
        ({"x": [np.zeros(2)]}, "each under a key of its own"),
        ({"x": {1: 2}}, "key 1 is not a string"),
        ({"__id__": "a"}, "gave the key '__id__'"),
        ({"x": np.zeros(2), "x_lengths": 2}, "uses for the lengths of 'x'"),
    ],
)
def test_a_sample_that_cannot_be_stored_is_named(texts, tmp_path, sample, message):
    with pytest.raises(JobError, match=f"(?s)^a.txt: Mine.encode .*{message}"):
        shardprep.prepare(define(encode=lambda self, data: sample), texts, tmp_path / "out")


def test_an_array_name_that_a_tar_cannot_carry_is_named(texts, tmp_path):
    recipe = define(encode=lambda self, data: {"Mel.db": np.zeros(1)})
    with pytest.raises(JobError, match=r"'Mel\.db' cannot name an array: use a-z"):
        shardprep.prepare(recipe, texts, tmp_path / "out")


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"y": np.zeros(1)}, r"gave the keys \['y'\], but the first sample has \['x'\]"),
        ({"x": np.zeros(1, np.int8)}, "1-D array of int8, but .* 1-D array of float64"),
        ({"x": None}, "a JSON value, but"),
    ],
)
def test_samples_that_differ_are_caught_even_in_another_part(texts, tmp_path, other, message):
    recipe = define(encode=lambda self, data: other if data == b"three" else {"x": np.zeros(1)})
    with pytest.raises(JobError, match=f"^c.txt: .*{message}"):
        shardprep.prepare(recipe, texts, tmp_path / "out", shard_size=1, part="2/3")


def test_an_append_of_samples_in_another_form_is_refused(texts, tmp_path):
    shardprep.prepare(define(), texts, tmp_path / "out", limit=1)
    changed = define(encode=lambda self, data: {"other": 1})
    with pytest.raises(JobError, match="other"):
        shardprep.prepare(changed, texts, tmp_path / "out", append=True)


@pytest.mark.parametrize(("size", "name"), [(3, "a.txt"), (5, "c.txt")])
def test_the_command_shows_where_the_users_code_failed(texts, tmp_path, capsys, size, name):
    recipe = define(encode=lambda self, data: {"n": 1 / (len(data) - size)})
    with pytest.raises(SystemExit, match="1"):
        shardprep.command(recipe, [str(texts), "-o", str(tmp_path / "out")])
    shown = capsys.readouterr().err
    assert f"{name}: Mine failed with ZeroDivisionError" in shown
    assert "in <lambda>" in shown


def test_shapes_that_cannot_be_padded_ask_for_a_collate(texts, tmp_path):
    recipe = define(encode=lambda self, data: {"x": np.zeros((2, len(data)))})
    shardprep.prepare(recipe, texts, tmp_path / "out")
    with pytest.raises(OptionError, match=r"(?s)\(2, 3\) and \(2, 0\).*collate"):
        list(shardprep.loader(tmp_path / "out"))


def test_a_class_that_does_not_fit_the_dataset_is_refused(texts, tmp_path):
    out = tmp_path / "out"
    shardprep.prepare(define({"size": int}, version=2), texts, out, size=1)
    with pytest.raises(OptionError, match="made by the recipe 'mine', and Mine is 'yours'"):
        shardprep.open(out, recipe=define(name="yours"))
    with pytest.raises(DatasetError, match=r"version 2 .* has version 1"):
        shardprep.open(out, recipe=define({"size": int}))
    with pytest.raises(DatasetError, match=r"does not take .*'size'"):
        shardprep.open(out, recipe=define(version=2))
