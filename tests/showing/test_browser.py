import json

import numpy as np
import pytest
import soundfile

import shardprep
from tests.corpora import picture
from tests.recipes.docs.pages import small_recipe, write_manifest, write_tokenizer
from tests.recipes.examples import EXAMPLES
from tests.showing.pages import page_of

pytestmark = pytest.mark.slow

DURATION = """audio => new Promise((done, fail) => {
    audio.onloadedmetadata = () => done(audio.duration);
    audio.onerror = () => fail(audio.error.message);
    audio.load();
})"""
MARKUP = "\"'><script>ran=1<\\/script><img src=x onerror=ran=1><iframe src=y><!--&lt;"
CLOSERS = "</title></style></bdi></dd></h2></script>"
UNSEEN, SPELLED = "\x1b\x00\r\u202e\u2066", r"\x1b\x00\r\u202e\u2066"


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_page_loads_whole_and_requests_nothing(browser, example, name):
    page_of(example(name), count=6)
    browser.visit(page := example(name).with_suffix(".html"))
    widths = browser.each("img", "image => image.decode().then(() => image.naturalWidth)")
    durations = browser.each("audio", DURATION)
    ids = browser.each("h2", "heading => heading.textContent")
    assert len(ids) == 6
    assert all(widths)
    assert (len(widths) >= 6) == (name in ("naflex", "docs", "patches"))
    dataset = shardprep.open(example(name))
    seconds = [len(dataset[each]["speech"]) / 16000 for each in ids if name == "speech"]
    assert durations == pytest.approx(seconds, abs=0.001)
    assert browser.evaluate("getComputedStyle(document.querySelector('main')).display") == "grid"
    assert browser.requests() == [page.as_uri()]
    assert browser.complaints() == []


def test_long_audio_of_many_channels_plays_as_an_excerpt(browser, tmp_path):
    (tmp_path / "audio").mkdir()
    noise = np.random.default_rng(0).integers(-9000, 9000, (4000 * 100, 6), np.int16)
    soundfile.write(tmp_path / "audio/long.wav", noise, 4000)
    shardprep.prepare("speech", tmp_path / "audio", tmp_path / "out", workers=1)
    assert "only its first 30 s" in page_of(tmp_path / "out")
    browser.visit(tmp_path / "out.html")
    assert browser.each("audio", DURATION) == pytest.approx([30], abs=0.5)


def test_the_policy_stops_a_script_that_got_in(browser, example, tmp_path):
    (tmp_path / "page.html").write_text(page_of(example("naflex")) + "<script>ran=1</script>")
    for policy in (True, False):
        browser.visit(tmp_path / "page.html", policy=policy)
        assert browser.evaluate("'ran' in window") != policy


def naflex_with(root, text):
    """It is the id, a key, a value and part of the dataset's name."""
    name = text.replace("/", "").replace("\0", "") + "\udcff.png"
    (root / "photos").mkdir(parents=True)
    picture(0).save(root / "photos" / name, "PNG")
    shardprep.prepare("naflex", root / "photos", root / name, workers=1)
    picture(0).save(root / "0.png")
    row = {"image_path": "0.png", "caption": text, text: [text]}
    (root / "rows.jsonl").write_text(json.dumps(row))
    shardprep.prepare("naflex", root / "rows.jsonl", root / "out", workers=1)
    return [root / name, root / "out"]


def docs_with(root, text):
    """It is a token, a special token, a label and an option's value."""
    root.mkdir()
    tokenizer = write_tokenizer(
        root / text.replace("/", "").replace("\0", ""),
        eos_token="end" + text,
        added_tokens_decoder={"12": {"content": text, "special": False, "normalized": False}},
    )
    source = write_manifest(root, [{"text": text, "labels": {text: text}}])
    recipe = small_recipe(root, tokenizer=tokenizer, answer="text")
    shardprep.prepare(recipe, source, root / "out", workers=1)
    return [root / "out"]


@pytest.mark.parametrize("make", [naflex_with, docs_with])
def test_hostile_text_stays_text_even_without_the_policy(browser, tmp_path, make):
    def look(out):
        shardprep.show(out, tmp_path / "page.html")
        browser.visit(tmp_path / "page.html", policy=False)
        names = "each => [each.tagName, ...each.getAttributeNames()].join()"
        return browser.each(":not(u)", names)

    plain = make(tmp_path / "plain", "harmless")
    hostile = make(tmp_path / "hostile", CLOSERS + MARKUP + UNSEEN)
    for twin, out in zip(plain, hostile, strict=True):
        assert look(twin) == look(out)
        text = browser.evaluate("document.body.textContent")
        assert "<img src=x onerror=ran=1><iframe src=y><!--&lt;" in text
        assert (r"\udcff" in text) == (out.suffix == ".png")
        assert not set(text) & set(UNSEEN)
        assert not browser.evaluate("'ran' in window")
        assert browser.requests() == [(tmp_path / "page.html").as_uri()]
    assert CLOSERS + MARKUP + SPELLED in text
