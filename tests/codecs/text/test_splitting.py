import random

import pytest
from tokenizers import AddedToken, Tokenizer, models
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as p

from shardprep.codecs.text.encoder import TextEncoder
from shardprep.codecs.text.loading import load_tokenizer

PIECES = ["?", *"abcAB.-<>1▁中é", "ab", "abc", "##a", "##b", "##c", "##bc", "##B", "@@b", "▁a"]
FRAGMENTS = [*"aabbcABz.-<>1中é\u0301\u00a8\t\0    ", "a b", "<a>", "ab", "abc"]


def word_piece(**options):
    return models.WordPiece({piece: i for i, piece in enumerate(PIECES)}, unk_token="?", **options)


def metaspace(scheme):
    return p.Sequence([p.WhitespaceSplit(), p.Metaspace(prepend_scheme=scheme)])


SPLITTABLE = {
    "bert": {},
    "cased": {"normalizer": n.BertNormalizer(lowercase=False, clean_text=False)},
    "no normalizer": {"normalizer": None},
    "unicode forms": {"normalizer": n.Sequence([n.NFKD(), n.StripAccents(), n.NFC()])},
    "whitespace": {"pre_tokenizer": p.Sequence([p.Whitespace(), p.Digits()])},
    "metaspace on every word": {"pre_tokenizer": metaspace("always")},
    "another prefix": {"model": word_piece(continuing_subword_prefix="@@")},
    "short words": {"model": word_piece(max_input_chars_per_word=2)},
    "token with punctuation": {"added": AddedToken("<a>", normalized=False)},
    "token in any case": {"added": AddedToken("Ba", normalized=True)},
    "token in one case": {"added": AddedToken("Ba", normalized=False)},
}
UNSPLITTABLE = {
    "no pre-tokenizer": {"pre_tokenizer": None},
    "byte level": {"pre_tokenizer": p.ByteLevel()},
    "metaspace alone": {"pre_tokenizer": p.Metaspace()},
    "metaspace on the first word": {"pre_tokenizer": metaspace("first")},
    "replacement": {"normalizer": n.Sequence([n.NFC(), n.Replace("a b", "c")])},
    "prepending": {"normalizer": n.Prepend("▁")},
    "token with a space": {"added": AddedToken("a b")},
    "token that gains spaces": {"added": AddedToken("a中", normalized=True)},
    "token that takes spaces": {"added": AddedToken("<a>", lstrip=True)},
}


@pytest.mark.parametrize("case", SPLITTABLE | UNSPLITTABLE)
def test_words_are_cached_only_where_ids_stay_exact(case, tmp_path, assert_encodes, either_kernels):
    parts = (SPLITTABLE | UNSPLITTABLE)[case]
    tokenizer = Tokenizer(parts.get("model", word_piece()))
    tokenizer.normalizer = parts.get("normalizer", n.BertNormalizer())
    tokenizer.pre_tokenizer = parts.get("pre_tokenizer", p.BertPreTokenizer())
    tokenizer.add_tokens([parts["added"]] if "added" in parts else [])
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    encoder = TextEncoder(load_tokenizer(str(tmp_path)))
    assert encoder.by_word == (case in SPLITTABLE)
    rng = random.Random(0)
    texts = ["".join(rng.choices(FRAGMENTS, k=rng.randrange(12))) for _ in range(400)]
    assert_encodes(encoder, texts, [tokenizer.encode(text).ids for text in texts])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("google-bert/bert-base-uncased", True),
        ("FacebookAI/roberta-base", False),
        ("google-t5/t5-small", False),
    ],
)
def test_bert_is_cached_by_word_but_not_byte_level_or_sentencepiece(name, expected, spec_of):
    assert TextEncoder(spec_of(name)).by_word == expected
