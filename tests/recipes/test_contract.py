"""What every recipe must do. A new recipe adds an example to `EXAMPLES`."""

import dataclasses
import json
import subprocess
import sys
import tarfile
from types import SimpleNamespace

import pytest
import webdataset

import shardprep
from shardprep import recipes
from tests.batches import assert_same
from tests.commands import contents, prep
from tests.recipes.examples import EXAMPLES

DECODERS = {"PIL", "h5py", "kaldiio", "soundfile", "typer", "transformers", "tokenizers"}


@pytest.fixture(scope="module", params=EXAMPLES)
def made(request, tmp_path_factory):
    root = tmp_path_factory.mktemp(request.param)
    recipe, source = EXAMPLES[request.param](root)
    shardprep.prepare(recipe, source, root / "out", workers=1, shard_size="100kB")
    dataset = shardprep.open(root / "out")
    assert dataset.manifest.shards > 1
    return SimpleNamespace(recipe=recipe, source=source, root=root, dataset=dataset)


def test_every_recipe_has_an_example():
    assert set(EXAMPLES) == {getattr(recipes, name).name for name in recipes.__all__}


def flags_of(recipe):
    """The command's words for the options that are not the defaults."""
    defaults = type(recipe)()
    for option in dataclasses.fields(recipe):
        if (value := getattr(recipe, option.name)) != getattr(defaults, option.name):
            flag = "--" + option.name.replace("_", "-")
            yield flag if value is True else f"{flag}={value}"


@pytest.mark.processes
def test_the_bytes_depend_neither_on_the_command_nor_on_the_number_of_workers(made, tmp_path):
    options = ["--workers=2", "--shard-size=100kB", *flags_of(made.recipe)]
    prep(made.recipe.name, made.source, "-o", tmp_path, *options)
    assert contents(tmp_path) == contents(made.root / "out")


def test_the_manifest_gives_the_options_back_and_holds_no_absolute_path(made):
    assert made.dataset.recipe.options() == made.recipe.options()
    assert str(made.root) not in (made.root / "out/manifest.json").read_text()


def test_ids_are_unique_and_find_their_samples(made):
    samples = list(made.dataset)
    assert len({sample["__id__"] for sample in samples}) == len(made.dataset)
    for sample in samples[::7]:
        assert_same(made.dataset[sample["__id__"]], sample)


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_loaders_batches_are_the_collated_samples(made, shuffle):
    seen = []
    for ids, batch in shardprep.loader(made.dataset, batch_size=6, shuffle=shuffle, with_ids=True):
        assert_same(batch, made.dataset.collate([made.dataset[sample] for sample in ids]))
        seen += ids
    assert sorted(seen) == sorted(sample["__id__"] for sample in made.dataset)


def test_batches_by_length_hold_every_sample_once(made):
    if made.recipe.name == "patches":  # They are all of one size.
        with pytest.raises(shardprep.OptionError, match="no lengths"):
            shardprep.loader(made.dataset, max_batch_length=100)
        return
    limit = 4 * int(made.dataset.catalog.lengths().max())
    batches = shardprep.loader(made.dataset, max_batch_length=limit, shuffle=True, with_ids=True)
    seen = [sample for ids, _ in batches for sample in ids]
    assert sorted(seen) == sorted(made.dataset.ids())
    assert len(batches) <= -(-len(seen) // 4)


def test_keys_are_unique_and_every_record_has_the_same_members(made):
    records = {}
    for url in made.dataset.shard_urls:
        with tarfile.open(url) as tar:
            for name in tar.getnames():
                key, _, member = name.partition(".")
                records.setdefault(key, []).append(member)
    assert len(records) == made.dataset.manifest.records
    assert len(set(map(tuple, records.values()))) == 1


@pytest.mark.parametrize("decoded", [False, True])
def test_stock_webdataset_with_our_stage_gives_the_same_batches(made, decoded):
    stock = webdataset.WebDataset(made.dataset.shard_urls, shardshuffle=False)
    stock = (stock.decode() if decoded else stock).compose(made.dataset.decode)
    assert_same(list(stock), list(made.dataset))
    batches = stock.batched(6, collation_fn=made.dataset.collate)
    assert_same(list(batches), list(shardprep.loader(made.dataset, batch_size=6)))


def test_compressed_shards_give_the_same_batches_and_notice_damage(made, tmp_path):
    shardprep.prepare(
        made.recipe, made.source, tmp_path, workers=1, shard_size="100kB", compress="zstd"
    )
    packed = shardprep.open(tmp_path)
    assert_same(list(shardprep.loader(packed, 6)), list(shardprep.loader(made.dataset, 6)))
    assert_same(packed[-1], made.dataset[-1])
    stock = webdataset.WebDataset(packed.shard_urls, shardshuffle=False)
    assert any(name.endswith(".npy.zst") for name in next(iter(stock)))
    assert_same(list(stock.compose(packed.decode)), list(made.dataset))
    with open(packed.shard_urls[0], "r+b") as shard:
        shard.seek(520)
        shard.write(b"damage")
    with pytest.raises(shardprep.DamagedDataError, match="checksum"):
        list(shardprep.loader(packed))


def modules_after(code, *arguments):
    script = f"import json, sys\n{code}\nprint(json.dumps(list(sys.modules)))"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return set(json.loads(subprocess.run(command, capture_output=True, check=True).stdout))


@pytest.mark.slow
def test_reading_imports_no_decoder(made):
    code = "import shardprep; list(shardprep.loader(sys.argv[1])); shardprep.open(sys.argv[1])[0]"
    assert modules_after(code, made.root / "out") & {"torch", *DECODERS} == {"torch"}


def test_writing_never_imports_torch(tmp_path):
    code = ["import shardprep"]
    for name, example in EXAMPLES.items():
        (tmp_path / name).mkdir()
        recipe, source = example(tmp_path / name)
        code.append(f"shardprep.estimate(shardprep.{recipe!r}, {str(source)!r})")
    assert modules_after("\n".join(code)) & {"torch", "numpy"} == {"numpy"}
