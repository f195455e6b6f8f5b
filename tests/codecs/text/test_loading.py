import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, models

from shardprep.codecs.text.definition import serialize, with_defaults
from shardprep.codecs.text.encoder import TextEncoder
from shardprep.codecs.text.loading import load_same_tokenizer, load_tokenizer
from shardprep.errors import SourceError

BERT = "google-bert/bert-base-uncased"
ROBERTA = "FacebookAI/roberta-base"
T5 = "google-t5/t5-small"
VOCABULARY = "[PAD] [UNK] [CLS] [SEP] [MASK] cafe café Cafe Café 中 ##文 文 new ##word [ ] <m>"
TEXTS = ["Café cafe 中文", "NewWord newword [Q] [q]", "[MASK] [PAD]<m> <extra>"]


def write(folder, files):
    for name, content in files.items():
        text = content if isinstance(content, str) else json.dumps(content)
        (folder / name).write_text(text, "utf-8")
    return str(folder)


@pytest.mark.parametrize("name", [BERT, ROBERTA, T5])
def test_special_ids_are_those_of_transformers(name, spec_of, reference_of):
    spec, reference = spec_of(name), reference_of(name)
    bare = reference.encode("hello", add_special_tokens=False)
    assert [*spec.prefix, *bare, *spec.suffix] == reference.encode("hello")
    assert spec.vocab_size == len(reference)
    for role in ("pad", "mask", "eos", "unk"):
        assert getattr(spec, f"{role}_id") == getattr(reference, f"{role}_token_id")


@pytest.mark.parametrize("name", [BERT, ROBERTA])
def test_a_saved_copy_has_the_fingerprint_of_the_hub_name(name, spec_of, reference_of, tmp_path):
    reference_of(name).save_pretrained(tmp_path)
    assert load_tokenizer(str(tmp_path)).fingerprint == spec_of(name).fingerprint


def test_the_fingerprint_follows_what_decides_ids_and_not_the_layout_of_files(tmp_path):
    def fingerprint(**settings):
        files = {"vocab.txt": VOCABULARY.replace(" ", "\n"), "tokenizer_config.json": settings}
        return load_tokenizer(write(tmp_path, files)).fingerprint

    first = fingerprint()
    assert fingerprint(model_max_length=9) == first
    assert fingerprint(do_lower_case=False) != first
    assert fingerprint(additional_special_tokens=["[Q]"]) != first
    assert fingerprint() == first
    (tmp_path / "tokenizer.json").write_text(load_tokenizer(str(tmp_path)).definition, "utf-8")
    assert load_tokenizer(str(tmp_path / "tokenizer.json")).fingerprint == first


@pytest.mark.parametrize("with_definition", [False, True])
@pytest.mark.parametrize(
    ("settings", "other_files"),
    [
        ({}, {}),
        ({"do_lower_case": False}, {}),
        ({"strip_accents": False, "tokenize_chinese_chars": False}, {}),
        ({"mask_token": "<m>", "additional_special_tokens": ["<extra>", "[Q]"]}, {}),
        ({"added_tokens_decoder": {"17": {"content": "newword", "normalized": True}}}, {}),
        ({"split_special_tokens": True}, {}),
        ({}, {"added_tokens.json": {"[Q]": 18, "newword": 17}}),
        ({}, {"special_tokens_map.json": {"mask_token": {"content": "<m>", "lstrip": True}}}),
    ],
)
def test_settings_count_as_they_do_in_transformers(
    settings, other_files, with_definition, tmp_path, reference_of, assert_encodes
):
    folder = write(tmp_path, {"vocab.txt": VOCABULARY.replace(" ", "\n")})
    if with_definition:
        write(tmp_path, {"tokenizer.json": load_tokenizer(folder).definition})
    settings = {"tokenizer_class": "BertTokenizer", **settings}
    write(tmp_path, {"tokenizer_config.json": settings, **other_files})
    spec, reference = load_tokenizer(folder), reference_of(folder)
    assert_encodes(TextEncoder(spec), TEXTS, reference(TEXTS, add_special_tokens=False).input_ids)
    assert (spec.mask_id, spec.vocab_size) == (reference.mask_token_id, len(reference))
    assert (spec.prefix, spec.suffix) == ((2,), (3,))


def test_stored_padding_truncation_and_dropout_are_off(tmp_path, assert_encodes):
    tokenizer = Tokenizer(models.BPE({"a": 0, "b": 1, "ab": 70_000}, [("a", "b")], dropout=1.0))
    tokenizer.enable_padding(length=9)
    tokenizer.enable_truncation(2)
    spec = load_tokenizer(write(tmp_path, {"mine.json": tokenizer.to_str()}) + "/mine.json")
    assert spec.vocab_size == 70_001
    assert_encodes(TextEncoder(spec), ["ababab"], [[70_000] * 3])


@pytest.mark.parametrize("name", [BERT, ROBERTA, T5])
def test_a_definition_is_read_without_the_library_as_the_library_reads_it(name):
    text = Path(hf_hub_download(name, "tokenizer.json")).read_text("utf-8")
    same = serialize(with_defaults(text)) == Tokenizer.from_str(text).to_str()
    assert same  # A diff of megabytes would take minutes.


@pytest.mark.parametrize(
    ("name", "fingerprint"),
    [(BERT, "65c38e6f0677f70d"), (ROBERTA, "c02ad895072fff83"), (T5, "f791c3dd297a232f")],
)
def test_fingerprints_stay_those_that_datasets_hold(name, fingerprint, spec_of):
    assert spec_of(name).fingerprint.startswith(fingerprint)


@pytest.mark.parametrize("fingerprint", [None, "of a dataset"])
def test_a_failure_of_the_library_is_not_blamed_on_the_files(fingerprint, tmp_path, monkeypatch):
    folder = write(tmp_path, {"vocab.txt": VOCABULARY.replace(" ", "\n")})
    monkeypatch.setattr(tokenizers, "Tokenizer", object)
    with pytest.raises(SourceError, match=f"tokenizers {tokenizers.__version__} failed") as caught:
        load_same_tokenizer(folder, fingerprint)
    assert "its files" not in str(caught.value)


def test_a_spec_looks_up_tokens_and_survives_pickling(spec_of):
    spec = spec_of(BERT)
    assert (spec.token_to_id("[unused0]"), spec.token_to_id("no such token")) == (1, None)
    copy = pickle.loads(pickle.dumps(spec))
    assert copy == spec
    assert [copy.id_to_token(i) for i in (2, -1, 2**40)] == ["[unused1]", None, None]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "there is no tokenizer.json"),
        ({"tokenizer.json": "{"}, "do not define a tokenizer"),
        ({"vocab.txt": "a\nb"}, r"lacks \[UNK\]"),
        ({"vocab.txt": "a", "tokenizer_config.json": "[]"}, "cannot read tokenizer_config.json"),
        ({"vocab.txt": "a", "config.json": {"model_type": "esm"}}, "esm is not BERT"),
    ],
)
def test_an_unusable_folder_is_explained(files, message, tmp_path):
    with pytest.raises(SourceError, match=message):
        load_tokenizer(write(tmp_path, files))


@pytest.mark.parametrize("name", ["./absent", "~no-such-user/bert", "./" + "long" * 100])
def test_a_missing_path_is_not_taken_for_a_hub_name(name):
    with pytest.raises(SourceError, match="no such file or folder"):
        load_tokenizer(name)


def test_offline_the_hub_cache_serves_and_neither_torch_nor_transformers_loads(spec_of):
    script = f"""
import sys
from shardprep.errors import SourceError
from shardprep.codecs.text.loading import load_tokenizer
assert "huggingface_hub" not in sys.modules
print(load_tokenizer({BERT!r}).fingerprint)
try:
    load_tokenizer("nobody/nothing")
except SourceError as error:
    print(error)
assert not {{"torch", "transformers"}} & set(sys.modules)
"""
    expected = spec_of(BERT).fingerprint
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], env=offline, text=True)
    assert output.startswith(expected)
    assert "Check the name and the connection" in output
