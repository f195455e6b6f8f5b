"""Recipes that are defined in a function, which travel as those of a notebook do."""

import functools
import threading
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pytest
import torch

import shardprep
from tests.batches import assert_same


def letters():
    class Letters(shardprep.FileRecipe):
        name = "letters"
        suffixes = ".txt"
        shape: tuple[int, int] = (2, 3)

        @functools.cached_property
        def lock(self):  # It cannot be pickled.
            return threading.Lock()

        def encode(self, data):
            with self.lock:
                return {
                    "id": {"size": np.int64(len(data))},
                    "codes": np.frombuffer(data, np.uint8),
                    "square": np.full(self.shape, len(data), ">f4").T,
                    "odd": np.array(len(data) % 2 == 1),
                }

    return Letters


@pytest.mark.parametrize("batch_size", [1, 2, 3])
@pytest.mark.parametrize("compress", ["none", "zstd"])
def test_a_batch_has_the_same_keys_whatever_it_holds(texts, tmp_path, batch_size, compress):
    shardprep.prepare(letters()(), texts, tmp_path / "out", compress=compress)
    dataset = shardprep.open(tmp_path / "out")
    for ids, batch in shardprep.loader(dataset, batch_size, with_ids=True):
        assert list(batch) == ["id", "codes", "codes_lengths", "square", "square_lengths", "odd"]
        assert_same(batch, dataset.collate([dataset[each] for each in ids]))


@pytest.mark.processes
def test_arrays_are_padded_or_stacked_and_values_listed(texts, tmp_path):
    recipe = letters()(shape=(1, 2))
    shardprep.prepare(recipe, texts, tmp_path / "out")
    dataset = shardprep.open(tmp_path / "out")
    assert dataset.recipe == recipe
    assert list(dataset.ids()) == ["a.txt", "b.TXT", "c.txt"]
    assert dataset.lengths().tolist() == [3, 0, 5]
    (batch,) = shardprep.loader(dataset, max_batch_length=99)
    order = batch["codes_lengths"].argsort()
    assert batch["codes"][order].numpy().tobytes() == b"\0\0\0\0\0one\0\0three"
    assert batch["square"][order].tolist() == [[[size]] * 2 for size in (0, 3, 5)]
    assert batch["odd"][order].tolist() == [False, True, True]
    assert [batch["id"][at] for at in order] == [{"size": 0}, {"size": 3}, {"size": 5}]


@pytest.mark.processes
def test_the_latest_definition_reads_unless_a_class_is_given(texts, tmp_path):
    first = letters()
    shardprep.prepare(first, texts, tmp_path / "out")

    class Later(first):
        def collate(self, samples):
            return list(super().collate(samples))[:2], list(samples[0])

    expected = (["id", "codes"], ["id", "codes", "square", "odd"])
    assert list(shardprep.loader(tmp_path / "out")) == [expected]
    dataset = shardprep.open(tmp_path / "out")
    forked = {"num_workers": 1, "multiprocessing_context": "fork", "collate_fn": dataset.collate}
    assert list(torch.utils.data.DataLoader(dataset, 3, **forked)) == [expected]
    assert "odd" in next(iter(shardprep.loader(tmp_path / "out", recipe=first)))


def test_a_file_gives_all_its_samples_or_none(texts, tmp_path):
    class Each(letters()):
        def encode(self, data):
            reused = np.zeros(1, np.uint8)
            for reused[0] in data:
                if reused[0] == ord("n"):
                    raise shardprep.BadInputError("it has an n")
                yield {"code": reused}

    assert shardprep.prepare(Each, texts, tmp_path / "out").rejected == 2
    dataset = shardprep.open(tmp_path / "out")
    assert list(dataset.ids()) == [f"c.txt#{number}" for number in range(5)]
    assert bytes(int(sample["code"]) for sample in dataset) == b"three"


def test_weights_and_lengths_can_be_overridden(texts, tmp_path):
    class Heavy(letters()):
        def weight_of(self, size):
            return 1e6

        def length_of(self, sample):
            return 2 * len(sample["codes"])

    assert shardprep.prepare(Heavy, texts, tmp_path / "out", workers=1).shards == 3
    assert shardprep.open(tmp_path / "out").lengths().tolist() == [6, 0, 10]


def test_decorated_and_plain_classes_inherit_each_others_options():
    @dataclass(frozen=True, kw_only=True)
    class Decorated(letters()):
        tags: list[str] = field(default_factory=list)

    class Plain(Decorated):
        root: object = field(default=None, metadata=shardprep.LOCATION)

    assert Plain(shape=(1, 1), root=object()).options() == {"shape": [1, 1], "tags": []}


@pytest.mark.processes
def test_a_full_recipe_needs_only_the_public_names(tmp_path):
    class Lists(shardprep.Collator):
        def __init__(self, recipe, facts):
            pass

        def sample(self, members, slot):
            return {"square": members["square"].item()}

        def __call__(self, samples):
            return [sample["square"] for sample in samples]

    class Squares(shardprep.Recipe):
        name = "squares"
        needs_source = False
        count: int

        def scan(self, source, survey):
            return (shardprep.Input(str(n), str(n), payload=n) for n in range(self.count))

        def encoder(self, source, survey):
            return lambda item: [shardprep.Record([item.id], {"square": np.array(item.payload**2)})]

        def collator(self):
            return Lists

    shardprep.prepare("squares", None, tmp_path, count=4)
    assert list(shardprep.loader(tmp_path)) == [[0, 1, 4, 9]]


def test_the_command_has_a_flag_for_each_option(texts, tmp_path, capsys):
    class Flags(letters()):
        rate: "float | None" = field(default=None, metadata={"help": "In hertz."})
        mode: Literal["fast", "exact"] = "fast"
        trim: bool = True
        max_size: int

    def status(*arguments):
        with pytest.raises(SystemExit) as ended:
            shardprep.command(Flags, [str(texts), "-o", str(tmp_path / "out"), *arguments])
        return ended.value.code

    assert status() == status("--max-size=1", "--mode=slow") == 2
    assert status("--max-size=1", "--shape=1x1") == 2
    assert "--shape must be JSON" in capsys.readouterr().err
    assert status("--help") == 0
    assert "In hertz." in capsys.readouterr().out
    assert status("--max-size=0", "--shape=[1,1]", "--rate=.5", "--mode=exact", "--no-trim") == 0
    given = {"shape": [1, 1], "rate": 0.5, "mode": "exact", "trim": False, "max_size": 0}
    assert shardprep.info(tmp_path / "out")["options"] == given
