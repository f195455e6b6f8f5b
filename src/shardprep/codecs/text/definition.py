"""The content of a tokenizer.json, as plain data.

Datasets store it, and a fingerprint of it, as `tokenizers` wrote it before 1.0. Every version reads
that format but 1.0 cannot write it, so it is edited here and not through the library.
"""

import json
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

Definition = dict[str, Any]
Step = dict[str, Any]

_PARTS = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
_CHILDREN = ("normalizers", "pretokenizers", "processors", "decoders")
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_MODEL_DEFAULTS: dict[str, Step] = {
    "BPE": {
        **dict.fromkeys(
            ("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix")
        ),
        **dict.fromkeys(("fuse_unk", "byte_fallback", "ignore_merges"), False),
    },
    "Unigram": {"unk_id": None, "vocab": [], "byte_fallback": False},
}


def serialize(definition: Definition) -> str:
    return json.dumps(definition, ensure_ascii=False, separators=(",", ":"))


def steps_of(component: Step | None) -> list[Step]:
    """List the steps of a normalizer, a pre-tokenizer or the like, with sequences flattened."""
    if component is None:
        return []
    if component.get("type") != "Sequence":
        return [component]
    children = [child for key in _CHILDREN for child in component.get(key, [])]
    return [step for child in children for step in steps_of(child)]


def vocabulary_of(definition: Definition) -> dict[str, int]:
    """Return the model's own tokens, without the added ones."""
    vocab = definition["model"]["vocab"]
    return vocab if isinstance(vocab, dict) else {token: at for at, (token, _) in enumerate(vocab)}


def add_tokens(definition: Definition, tokens: Iterable[Step]) -> None:
    """Add tokens at the next free ids. A known one keeps its id and takes the new flags."""
    vocabulary = vocabulary_of(definition)
    added = {token["content"]: token for token in definition["added_tokens"]}
    free = max([len(definition["model"]["vocab"]), *(each["id"] + 1 for each in added.values())])
    for token in tokens:
        if content := token["content"]:
            at = added[content]["id"] if content in added else vocabulary.get(content, free)
            free = max(free, at + 1)
            flags = dict.fromkeys(_TOKEN_FLAGS, False) | {"normalized": not token.get("special")}
            flags |= {flag: token[flag] for flag in _TOKEN_FLAGS if flag in token}
            added[content] = {"id": at, "content": content, **flags}
    definition["added_tokens"] = sorted(added.values(), key=lambda token: token["id"])


def with_defaults(text: str) -> Definition:
    """Parse a tokenizer.json, and spell out what older files omit, as the library does."""
    found = json.loads(text, parse_float=_parse_float)
    definition: Definition = {"version": "1.0", "truncation": None, "padding": None}
    definition |= {"added_tokens": [], **dict.fromkeys(_PARTS), **found}
    return _fill(definition) if definition["version"] == "1.0" else definition


def _fill(definition: Definition) -> Definition:
    for part in _PARTS:
        for step in steps_of(definition[part]):
            _fill_step(step, part)
    model = definition["model"]
    kind = model.get("type") or _model_type(model)
    model = definition["model"] = {"type": kind, **_MODEL_DEFAULTS.get(kind, {}), **model}
    if isinstance(model["vocab"], dict):
        model["vocab"] = dict(sorted(model["vocab"].items(), key=lambda item: item[1]))
    if kind == "BPE":
        pairs = [each.split(" ") if isinstance(each, str) else each for each in model["merges"]]
        # Of a merge that is listed twice, the last counts.
        distinct = dict.fromkeys(map(tuple, reversed(pairs)))
        model["merges"] = [list(pair) for pair in reversed(distinct)]
    tokens, definition["added_tokens"] = definition["added_tokens"], []
    add_tokens(definition, tokens)
    return definition


def _fill_step(step: Step, part: str) -> None:
    kind = step.get("type")
    if kind == "ByteLevel" and part != "normalizer":
        step.setdefault("use_regex", True)
    elif kind == "Punctuation":
        step.setdefault("behavior", "Isolated")
    elif kind == "Metaspace":
        step.pop("str_rep", None)
        step.setdefault("prepend_scheme", "always" if step.get("add_prefix_space", 1) else "never")
        step.pop("add_prefix_space", None)
        step.setdefault("split", True)


def _model_type(model: Step) -> str:
    if "merges" in model:
        return "BPE"
    if isinstance(model["vocab"], list):
        return "Unigram"
    return "WordPiece" if "max_input_chars_per_word" in model else "WordLevel"


def _parse_float(text: str) -> float:
    """Round twice, as the library's parser does. Fingerprints hold a score's last bit."""
    number = Decimal(text)
    exponent = int(number.as_tuple().exponent)
    digits, scale = float(number.scaleb(-exponent)), float(f"1e{abs(exponent)}")
    return digits / scale if exponent < 0 else digits * scale
