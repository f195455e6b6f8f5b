"""The tokenizer that a dataset carries."""

import dataclasses
import pickle
import shutil

import pytest

import shardprep
from shardprep.format.manifest import pack_manifest
from tests.commands import contents, prep
from tests.corpora import picture, write_photos
from tests.recipes.docs.pages import small_recipe, spelled, write_manifest
from tests.recipes.speech.corpus import write_kaldi_folder
from tests.recipes.triples.plain import BERT, write_rows
from tests.showing.pages import page_of, text_of

ASSETS = "index/assets.idx"


@pytest.fixture
def run(tmp_path):
    source = write_manifest(tmp_path, [{"text": "read this"}] * 4)
    recipe = small_recipe(tmp_path)

    def run(out="out", **settings):
        shardprep.prepare(recipe, source, tmp_path / out, workers=1, shard_size="30kB", **settings)
        return tmp_path / out

    return run


@pytest.mark.parametrize("append", [False, True])
@pytest.mark.parametrize("keep", [None, 200])
def test_lost_assets_are_named_by_verify_and_restored_by_a_rerun(run, keep, append):
    out = run()
    whole = contents(out)
    (out / ASSETS).unlink()
    if keep:
        (out / ASSETS).write_bytes(whole[ASSETS][:keep])
    for look in (shardprep.verify, page_of):
        with pytest.raises(shardprep.DamagedDataError, match=r"(?s)assets\.idx is .*rerun"):
            look(out)
    assert len(list(shardprep.open(out))) == 4
    assert contents(run(append=append)) == whole


def test_parts_store_the_same_assets(run, tmp_path):
    for part in ("1/2", "0/2"):
        assert (run("parts", part=part) / ASSETS).exists()
    shardprep.merge(tmp_path / "parts")
    assert contents(tmp_path / "parts") == contents(run())


def test_an_append_keeps_the_assets(run, tmp_path):
    run(limit=2)
    assert shardprep.info(run(append=True))["appends"] == 1
    assert shardprep.verify(tmp_path / "out") == []
    assert text_of(page_of(tmp_path / "out")).count("read this") == 4


def test_a_dataset_that_replaces_another_does_not_keep_its_assets(run, tmp_path):
    write_photos(tmp_path / "photos", 1)
    shardprep.prepare("naflex", tmp_path / "photos", run(), workers=1, overwrite=True)
    assert ASSETS not in contents(tmp_path / "out")


@pytest.mark.slow
def test_another_process_stores_the_same_bytes(tmp_path):
    source = write_rows(tmp_path / "rows.tsv", [["a", "b", "c"]])
    shardprep.prepare("triples", source, tmp_path / "here", workers=1)
    prep("triples", source, "-o", tmp_path / "there", "--workers", 1)
    assert contents(tmp_path / "here") == contents(tmp_path / "there")


def test_inference_needs_only_the_dataset(run, tmp_path):
    out = run()
    shutil.rmtree(tmp_path / "tokenizer")
    recipe = pickle.loads(pickle.dumps(shardprep.open(out).recipe))
    ids = dataclasses.replace(recipe, max_length=3).preprocess(picture(0, (8, 8)), "total is five")
    assert spelled(ids["input_ids"]) == "<image> total is"


@pytest.mark.slow
def test_nothing_that_a_manifest_names_is_loaded(tmp_path):
    out = tmp_path / "out"
    source = write_kaldi_folder(tmp_path / "data", 1)
    shardprep.prepare("speech", source, out, workers=1, tokenizer=BERT)
    manifest = shardprep.open(out).manifest
    options = {**manifest.options, "tokenizer": "./named", "preprocess": "planted:run"}
    (out / "manifest.json").write_bytes(
        pack_manifest(dataclasses.replace(manifest, options=options))
    )
    (tmp_path / "planted.py").write_text("open('imported', 'w')")
    (tmp_path / "named").write_text("not a tokenizer")
    prep("show", "out", cwd=tmp_path)
    assert "hello world" in text_of((tmp_path / "out.html").read_text())
    assert not (tmp_path / "imported").exists()
