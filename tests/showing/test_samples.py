"""The page holds what the reader gives."""

import re

import numpy as np
import pytest
import soundfile
from PIL import Image

import shardprep
from tests.recipes.docs import pages as docs
from tests.recipes.patches import frames
from tests.recipes.speech.corpus import waveform, write_kaldi_folder, write_table
from tests.recipes.triples.plain import BERT, write_rows
from tests.showing.pages import cards_in, files_in, inside, page_of, pictures_in, rows_in, text_of


def prepared(root, recipe, source, **options):
    shardprep.prepare(recipe, source, root / "out", workers=1, **options)
    return cards_in(page_of(root / "out"))


def test_naflex_patches_join_into_the_image_under_a_grid(tmp_path):
    (tmp_path / "photos").mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "photos/a.png")
    card = prepared(tmp_path, "naflex", tmp_path / "photos", max_patches=6, compress="zstd")[
        "a.png"
    ]
    np.testing.assert_array_equal(pictures_in(card), [pixels])
    assert 'd="M16 0V32M32 0V32M0 16H48"' in card


def test_docs_show_their_tiles_and_mark_the_labelled_tokens(example):
    dataset = shardprep.open(example("docs"), normalize=False)
    for sample_id, card in cards_in(page_of(example("docs"))).items():
        batch = dataset.collate([dataset[sample_id]])
        tiles, labels = batch["pixel_values"][0], batch["labels"][0]
        np.testing.assert_array_equal(pictures_in(card), tiles.permute(0, 2, 3, 1))
        assert text_of(card).count("<image>") == 1
        assert (f"<image> x{len(tiles)}" in text_of(card)) == (len(tiles) > 1)
        marked = re.sub(
            r"(<unk>) x(\d)", lambda m: m[1] * int(m[2]), text_of(*inside("mark", card))
        )
        assert marked.replace(" ", "") == docs.spelled(labels[labels >= 0]).replace(" ", "")


def test_a_page_of_text_that_just_fits_has_no_cut(tmp_path):
    source = docs.write_manifest(tmp_path, [{"text": "read this page"}, {"text": "total is five"}])
    cards = prepared(tmp_path, docs.small_recipe(tmp_path, max_length=4), source)
    texts = [text_of(rows_in(card)["input_ids"]) for card in cards.values()]
    assert texts == ["<image>read this page", "<image> x3totalcut: 2 more"]


def test_characters_that_span_tokens_are_shown_whole(tmp_path):
    text = "Total 合計: 5 € 🙂🦩 done"
    source = docs.write_manifest(tmp_path, [{"text": text}])
    cards = prepared(tmp_path, shardprep.Docs(tile_size=32, image_tokens_per_tile=0), source)
    assert text_of(rows_in(cards["0"])["input_ids"]) == text


@pytest.mark.parametrize("options", [{}, {"live_jitter": True}, {"whole_frames": True}])
def test_patches_are_those_of_the_first_epoch(tmp_path, options):
    frames.run(frames.write_frames(tmp_path / "frames", [(60, 50)]), padding=1, **options)
    dataset = shardprep.open(tmp_path / "out", normalize=False)
    dataset.set_epoch(0, seed=5)
    for sample_id, card in cards_in(page_of(tmp_path / "out", seed=5)).items():
        sample = dataset[sample_id]
        planes = [sample[name].permute(1, 2, 0) for name in ("input", "target", "mask")]
        np.testing.assert_array_equal(pictures_in(card)[:3], planes)
        if "whole_frames" not in options:
            assert "top {}, left {}".format(*sample["position"]) in card


def test_only_texts_that_lost_tokens_have_a_cut(tmp_path):
    source = write_rows(tmp_path / "rows.tsv", [["a b", "a b c unaffable", "a b c"]])
    rows = rows_in(prepared(tmp_path, "triples", source, query_maxlen=8, doc_maxlen=6)["0"])
    assert {name: text_of(row) for name, row in rows.items()} == {
        "query": "[CLS][unused0] a b[SEP][MASK] x3",
        "positive": "[CLS][unused1] a b ccut: 3 more[SEP]",
        "negative": "[CLS][unused1] a b c[SEP]",
    }


def test_speech_shows_each_field_as_what_it_is(tmp_path):
    folder = write_kaldi_folder(tmp_path / "data", 1)
    np.save(folder / "0.npy", np.arange(400, dtype=np.float32).reshape(40, 10))
    (folder / "rttm").write_text("SPEAKER utt00 1 0.01 0.02 <NA> <NA> ann <NA> <NA>\n")
    data = [
        (write_table(folder / "f.scp", ["0.npy"]), "fbank", "npy"),
        (write_table(folder / "classes", ["2023 7"]), "classes", "text_int"),
        (folder / "rttm", "turns", "rttm"),
    ]
    rows = rows_in(prepared(tmp_path, "speech", folder, data=data, tokenizer=BERT)["utt00"])
    played, rate = soundfile.read(*files_in(rows["speech"], "audio"), dtype="int16")
    np.testing.assert_array_equal(played, waveform(0))
    assert rate == 16000
    texts = [text_of(rows[name]) for name in ("text", "classes", "speaker")]
    assert texts == ["hello world", "2023 7", "s0"]
    brightness = pictures_in(rows["fbank"])[0].sum(2)
    assert brightness.shape == (10, 40)
    assert brightness[0, 0] < brightness[0, 20] < brightness[0, -1]
    assert 'd="M160 0H480V1H160"' in rows["turns"]


def test_huge_samples_are_reduced_and_the_page_says_so(tmp_path):
    (tmp_path / "frames").mkdir()
    noise = np.random.default_rng(0).integers(0, 256, (1500, 3000, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "frames/a.bmp")
    card = prepared(tmp_path, "patches", tmp_path / "frames", whole_frames=True)["a.bmp"]
    assert len(card) < 1_000_000
    assert "3000x1500" in card
    assert "input: as JPEG at 1024x512" in inside("footer", card)[0]


def test_a_long_text_loses_its_middle_but_not_its_cut(tmp_path, monkeypatch):
    monkeypatch.setattr("shardprep.showing.page._PAGE_BYTES", 100)
    source = write_rows(tmp_path / "rows.tsv", [["a", "first " + "b c " * 100, "a"]])
    card = prepared(tmp_path, "triples", source)["0"]
    assert re.search(
        r"first.*148 not shown.*cut: 24 more\[SEP\]$", text_of(rows_in(card)["positive"])
    )
    assert "positive: without its middle" in card
