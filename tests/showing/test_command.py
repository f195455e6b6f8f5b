import shutil

import numpy as np
import pytest
from PIL import Image

import shardprep
from shardprep.interface.preview import HeatMap, Picture, Sound, Text
from tests.commands import contents, prep
from tests.recipes.docs.pages import small_recipe, write_manifest
from tests.showing.pages import cards_in, page_of, pictures_in, rows_in, text_of


@pytest.mark.slow
def test_samples_are_spread_seeded_or_named(example):
    out = example("triples")
    page = page_of(out)
    rows = list(map(int, cards_in(page)))
    assert len(rows) == 24
    assert max(np.diff([0, *rows, 400])) <= 2 * 17
    assert page == page_of(out)
    assert list(cards_in(page_of(out, seed=1))) != list(cards_in(page))
    assert list(cards_in(page_of(out, ids=["399", "7"]))) == ["399", "7"]
    assert (
        "no sample with the id '400'"
        in prep("show", out, "--id", 400, status=1, cwd=out.parent.parent).stderr
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 0}, "from 1 to 1000"),
        ({"count": 2, "ids": "0"}, "not both"),
        ({"out": "manifest.json"}, "ends in .html or .png"),
        ({"out": "sheet.png"}, "needs pictures"),
    ],
)
def test_wrong_options_write_nothing(example, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(shardprep.OptionError, match=message):
        shardprep.show(example("triples"), **options)
    assert not contents(tmp_path)


@pytest.mark.slow
def test_the_default_file_replaces_only_an_earlier_page(example, tmp_path):
    out, page = example("naflex"), tmp_path / "out.html"
    for count in (2, 3):
        assert "Wrote out.html" in prep("show", out, "-n", count, cwd=tmp_path).stderr
        assert len(cards_in(page.read_text())) == count
    page.write_text("<!doctype html>mine")
    assert "not a page of prep show" in prep("show", out, status=2, cwd=tmp_path).stderr
    assert contents(tmp_path) == {"out.html": b"<!doctype html>mine"}
    prep("show", out, "-o", "out.html", cwd=tmp_path)
    assert cards_in(page.read_text())


def test_the_default_file_never_goes_into_the_dataset(example, monkeypatch):
    monkeypatch.chdir(example("naflex") / "index")
    with pytest.raises(shardprep.OptionError, match="inside the dataset"):
        shardprep.show("..")


@pytest.mark.parametrize("name", ["naflex", "docs", "patches"])
def test_a_contact_sheet_grows_with_its_samples(example, tmp_path, name):
    def coloured(count):
        with Image.open(shardprep.show(example(name), tmp_path / "a.PNG", count=count)) as sheet:
            return (np.ptp(np.asarray(sheet), axis=2) > 40).sum()

    assert coloured(8) > 3 * coloured(1) > 10_000


@pytest.mark.slow
def test_a_bucket_gives_the_same_page(bucket, tmp_path):
    source = write_manifest(tmp_path, [{"text": "read this"}] * 3)
    for out in (f"{bucket}/out", tmp_path / "out"):
        shardprep.prepare(small_recipe(tmp_path), source, out, workers=1)
    shutil.rmtree(tmp_path / "tokenizer")
    shardprep.show(f"{bucket}/out", tmp_path / "remote.html")
    assert (tmp_path / "remote.html").read_text() == page_of(tmp_path / "out")
    assert "read this" in text_of(page_of(tmp_path / "out"))


class Doodles(shardprep.FileRecipe):
    name = "doodles"
    suffixes = ".txt"

    def encode(self, data):
        image = np.full((3, 8, 9), data[0], np.uint8)
        return {"image": image, "odd": np.array([np.nan, 0.5]), "none": np.zeros(0), "note": "hi"}


class Captioned(Doodles):
    name = "captioned"

    def previewer(self, facts):
        return lambda sample: [Text("rows", sample.members["image"].shape[1])]


class Blank(Doodles):
    name = "blank"

    def previewer(self, facts):
        pixels, values = np.zeros((0, 4, 3), np.uint8), np.zeros((0, 2))
        return lambda sample: [Picture("p", pixels), Sound("s", values, 8000), HeatMap("h", values)]


def test_a_panel_of_an_empty_array_shows_its_shape(tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/a.txt").write_text("A")
    shardprep.prepare(Blank(), tmp_path / "files", tmp_path / "out", workers=1)
    card = cards_in(page_of(tmp_path / "out"))["a.txt"]
    assert (card.count("[0, 4, 3]"), card.count("[0, 2]")) == (1, 2)


@pytest.mark.slow
def test_an_own_recipe_is_shown_with_or_without_its_class(tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/a.txt").write_text("A")
    shardprep.prepare(Captioned(), tmp_path / "files", tmp_path / "out", workers=1)
    prep("show", "out", cwd=tmp_path)
    card = cards_in((tmp_path / "out.html").read_text())["a.txt"]
    np.testing.assert_array_equal(pictures_in(card), np.full((1, 8, 9, 3), 65))
    assert "uint8 [3, 8, 9]" in card
    assert [text_of(rows_in(card)[name]) for name in ("odd", "note")] == ["nan 0.5", "hi"]
    assert text_of(rows_in(cards_in(page_of(tmp_path / "out"))["a.txt"])["rows"]) == "8"
