"""Whether a text's ids are always those of its space-separated words, one after another.

Every model sees one pre-token at a time, so the answer lies in the steps before it. A step that
is not listed here counts as unsafe.
"""

import json
from typing import Any

from tokenizers import Tokenizer

Step = dict[str, Any]

# These keep a space, and never let what is on one side of it change the other. SentencePiece's
# Precompiled does not qualify: it works on graphemes, and a space can be part of one.
_LOCAL_NORMALIZERS = {"BertNormalizer", "Lowercase", "StripAccents", "NFC", "NFD", "NFKC", "NFKD"}
_SPACE_DROPPERS = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
_LOCAL_PRE_TOKENIZERS = _SPACE_DROPPERS | {"ByteLevel", "Digits", "Punctuation"}


def splits_at_spaces(tokenizer: Tokenizer) -> bool:
    normalizers = steps_of(tokenizer.normalizer)
    pre_tokenizers = steps_of(tokenizer.pre_tokenizer)
    return (
        all(step["type"] in _LOCAL_NORMALIZERS for step in normalizers)
        and bool(pre_tokenizers)
        and pre_tokenizers[0]["type"] in _SPACE_DROPPERS
        and all(map(_ignores_position, pre_tokenizers))
        and all(_stays_in_word(t, tokenizer) for t in tokenizer.get_added_tokens_decoder().values())
    )


def steps_of(component: Any) -> list[Step]:
    """The definitions of a normalizer's or pre-tokenizer's steps, with sequences flattened."""
    return [] if component is None else _flatten(json.loads(component.__getstate__()))


def pattern_of(token: Any, tokenizer: Tokenizer) -> str:
    """The text that an added token matches."""
    if token.normalized and tokenizer.normalizer is not None:
        return str(tokenizer.normalizer.normalize_str(token.content))
    return str(token.content)


def _flatten(step: Step) -> list[Step]:
    if step["type"] != "Sequence":
        return [step]
    children = step.get("normalizers") or step.get("pretokenizers") or []
    return [leaf for child in children for leaf in _flatten(child)]


def _ignores_position(step: Step) -> bool:
    if step["type"] == "Metaspace":
        return step.get("prepend_scheme") in ("always", "never")
    return step["type"] in _LOCAL_PRE_TOKENIZERS


def _stays_in_word(token: Any, tokenizer: Tokenizer) -> bool:
    pattern = pattern_of(token, tokenizer)  # BERT's normalizer puts spaces around Chinese.
    looks_around = token.lstrip or token.rstrip or token.single_word
    return bool(pattern) and " " not in pattern and not looks_around
