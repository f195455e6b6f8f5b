import mmap
import random
import string
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardprep import kernels
from shardprep.codecs.text import cache, encoder
from shardprep.codecs.text.encoder import TextEncoder
from shardprep.errors import OptionError

BERT = "google-bert/bert-base-uncased"
MULTILINGUAL = "google-bert/bert-base-multilingual-cased"
ROBERTA = "FacebookAI/roberta-base"
OTHERS = [MULTILINGUAL, ROBERTA, "google-t5/t5-small"]
STATM = Path("/proc/self/statm")

AWKWARD = [
    *("", " ", "   runs  of   spaces ", "a\tb\nc\r\nd\x0be\x1cf\x7fg\x85h", "nul\0in \0 it"),
    *(
        "北京大学 is 東京タワー",
        "한국어 \u1112\u1161\u11ab 문장",
        "ภาษาไทย",
        "\u0600 1",
        "😀👍🏽 x",
    ),
    *("cafe\u0301 café \u0301 alone", "ΟΔΟΣ ΣΑΣ İstanbul ß ﬁ", "\ufffd \ufeffmark"),
    *("zero\u200bwidth \u200d soft\u00adhyphen", "no\u00a0break\u2003em\u3000wide\u2028line"),
    *("[PAD]", "a [MASK] b[SEP]c [mask] [ CLS ] [unused0]", "a <mask> </s><pad> <|endoftext|>"),
    *("x" * 100, "x" * 101, "Ab" * 50 + "-" + "c" * 100, "é" * 101, "." * 300, "z" * 5000),
    *("##ing un##done", "Don't U.S.A. $3.50, (e.g.) a_b@c`d", string.punctuation),
]
fragments = st.one_of(
    st.sampled_from([" ", " ", *" ".join(AWKWARD).split(" ")]).filter(lambda f: len(f) < 200),
    st.text(string.printable, max_size=12),
    st.text(st.characters(codec="utf-8"), max_size=4),
)
batches = st.lists(st.lists(fragments, max_size=12).map("".join), min_size=1, max_size=6)


def ids_of(reference, texts):
    return reference(texts, add_special_tokens=False, verbose=False)["input_ids"]


def made_up_texts(seed, count, words=20, letters=string.ascii_letters + ".,-1"):
    rng = random.Random(seed)
    return [
        " ".join("".join(rng.choices(letters, k=rng.randint(1, 9))) for _ in range(words))
        for _ in range(count)
    ]


@pytest.fixture
def compare(spec_of, reference_of, assert_encodes):
    def on_awkward_text(name):
        shared, reference = TextEncoder(spec_of(name)), reference_of(name)
        for most in (3, 10**9, 0):  # What a short limit cached must not cut a longer one.
            assert_encodes(shared, AWKWARD, ids_of(reference, AWKWARD), most)

        @settings(max_examples=30)
        @given(batches, st.integers(1, 60))
        def on_random_text(texts, most):
            assert_encodes(shared, texts, ids_of(reference, texts), most)

        on_random_text()

    return on_awkward_text


def test_bert_gives_the_ids_of_transformers_on_awkward_text(compare, either_kernels):
    compare(BERT)


@pytest.mark.parametrize("name", OTHERS)
def test_other_tokenizers_give_the_ids_of_transformers_on_awkward_text(compare, name):
    compare(name)


@pytest.mark.parametrize("name", [BERT, MULTILINGUAL])
def test_unseen_ascii_words_get_the_ids_of_transformers(
    name, spec_of, reference_of, assert_encodes
):
    every = "".join(map(chr, range(128)))
    texts = made_up_texts(0, 200) + made_up_texts(1, 200, letters=every)
    assert_encodes(TextEncoder(spec_of(name)), texts, ids_of(reference_of(name), texts))


def test_real_multilingual_text_gets_the_ids_of_transformers(
    external, spec_of, reference_of, assert_encodes
):
    data = (external / "data/triples/xquad/triples.multilingual.tsv").read_text("utf-8")
    texts = sorted(set(data.replace("\n", "\t").split("\t")))
    expected = ids_of(reference_of(MULTILINGUAL), texts)
    assert_encodes(TextEncoder(spec_of(MULTILINGUAL)), texts, expected, 177)


def test_ids_are_as_narrow_as_the_vocabulary_allows(spec_of):
    narrow, lengths = TextEncoder(spec_of(BERT)).encode([], 5)
    assert (narrow.dtype, lengths.dtype, len(narrow), len(lengths)) == (np.uint16, np.int64, 0, 0)
    spec = spec_of(MULTILINGUAL)
    word = next(filter(str.isalpha, map(spec.id_to_token, range(100_000, spec.vocab_size))))
    wide, _ = TextEncoder(spec).encode([word.encode()], 5)
    assert (wide.dtype, wide.tolist()) == (np.uint32, [spec.token_to_id(word)])


@pytest.mark.parametrize("cache_bytes", [0, 1, 60_000, 10**8])
def test_ids_do_not_depend_on_what_was_cached_or_evicted(
    cache_bytes, spec_of, reference_of, assert_encodes, either_kernels
):
    texts = made_up_texts(2, 200) + AWKWARD
    pairs = list(zip(texts, ids_of(reference_of(BERT), texts), strict=True))
    shared, rng = TextEncoder(spec_of(BERT), cache_bytes), random.Random(0)
    for _ in range(40):
        assert_encodes(shared, *zip(*rng.choices(pairs, k=10), strict=True), rng.randint(1, 150))


@pytest.mark.skipif(not STATM.exists(), reason="resident memory is read from /proc")
def test_resident_memory_stays_near_the_budget(spec_of):
    def resident():
        return int(STATM.read_text().split()[1]) * mmap.PAGESIZE

    budget = 8_000_000
    shared, rng = TextEncoder(spec_of(BERT), budget), np.random.default_rng(0)
    sizes = []
    for _ in range(150):  # Over three times the budget, if nothing were evicted.
        letters = rng.integers(ord("a"), ord("z"), (100, 30, 8), np.uint8)
        letters[..., -1] = ord(" ")
        shared.encode([text.tobytes() for text in letters], 50)
        sizes.append(resident())
    assert max(sizes) - sizes[0] <= budget * 1.2


def test_without_kernels_the_remembered_objects_stay_within_the_budget(spec_of, monkeypatch):
    monkeypatch.setattr(kernels, "native", None)
    budget = 300_000
    shared = TextEncoder(spec_of(BERT), budget)
    calls = [[text.encode() for text in made_up_texts(seed, 10)] for seed in range(40)]
    peak = 0
    tracemalloc.start()
    try:
        for texts in calls:
            shared.encode(texts, 50)
            peak = max(peak, tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert budget / 4 < peak <= budget


def test_ids_stay_exact_when_the_caches_outgrow_their_first_pages(
    spec_of, reference_of, assert_encodes, monkeypatch
):
    monkeypatch.setattr(cache, "_LEAST_BYTES", 8)
    shared, texts = TextEncoder(spec_of(BERT)), made_up_texts(3, 100)
    for count in (1, 10, 100):
        assert_encodes(shared, texts[:count], ids_of(reference_of(BERT), texts[:count]))


@pytest.mark.parametrize(
    ("name", "function", "expected"),
    [
        (BERT, "_tokenize_words", ["é", "ü", "ö"]),
        (ROBERTA, "_tokenize_texts", ["é ü é", "ü ö"]),
    ],
)
def test_the_library_sees_nothing_twice(name, function, expected, spec_of, monkeypatch):
    seen, library = [], getattr(encoder, function)

    def spy(tokenizer, dtype, texts):
        seen.extend(text.decode() for text in texts.unpack())
        return library(tokenizer, dtype, texts)

    monkeypatch.setattr(encoder, function, spy)
    shared = TextEncoder(spec_of(name))
    for texts in (["é ü é", "é ü é"], ["ü ö", "é ü é"]):
        shared.encode([text.encode() for text in texts], 9)
    assert seen == expected


def test_a_failed_call_does_not_spoil_the_next(spec_of, assert_encodes, either_kernels):
    shared = TextEncoder(spec_of(BERT))
    with pytest.raises(UnicodeDecodeError):
        shared.encode([b"hello world", b"\xff"], 9)
    assert_encodes(shared, ["world", "hello world"], [[2088], [7592, 2088]])


def test_a_negative_cache_size_is_refused(spec_of):
    with pytest.raises(OptionError, match="0 or more"):
        TextEncoder(spec_of(BERT), -1)
