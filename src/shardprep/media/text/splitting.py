"""Whether a text's ids are always those of its space-separated words, one after another.

Every model sees one pre-token at a time, so the answer lies in the steps before it. A step that
is not listed here counts as unsafe.
"""

from shardprep.media.text.definition import Definition, Step, steps_of

# These keep a space, and never let what is on one side of it change the other. SentencePiece's
# Precompiled does not qualify: it works on graphemes, and a space can be part of one.
_LOCAL_NORMALIZERS = {"BertNormalizer", "Lowercase", "StripAccents", "NFC", "NFD", "NFKC", "NFKD"}
_SPACE_DROPPERS = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
_LOCAL_PRE_TOKENIZERS = _SPACE_DROPPERS | {"ByteLevel", "Digits", "Punctuation"}


def splits_at_spaces(definition: Definition) -> bool:
    normalizers = steps_of(definition["normalizer"])
    pre_tokenizers = steps_of(definition["pre_tokenizer"])
    return (
        all(step.get("type") in _LOCAL_NORMALIZERS for step in normalizers)
        and not definition.get("piece_normalizer")
        and bool(pre_tokenizers)
        and pre_tokenizers[0]["type"] in _SPACE_DROPPERS
        and all(map(_ignores_position, pre_tokenizers))
        and all(_stays_in_word(token, bool(normalizers)) for token in definition["added_tokens"])
    )


def _ignores_position(step: Step) -> bool:
    if step["type"] == "Metaspace":
        return step.get("prepend_scheme") in ("always", "never")
    return step["type"] in _LOCAL_PRE_TOKENIZERS


def _stays_in_word(token: Step, normalizes: bool) -> bool:
    text = token["content"]
    # Beyond ASCII a normalizer may add spaces, as BERT's does around Chinese.
    may_change = normalizes and token["normalized"] and not (text.isascii() and text.isprintable())
    looks_around = token["lstrip"] or token["rstrip"] or token["single_word"]
    return " " not in text and not may_change and not looks_around
