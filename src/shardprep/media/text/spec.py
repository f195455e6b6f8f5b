"""A tokenizer as plain data, which the driver loads once and sends to its workers."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from shardprep.media.text.definition import (
    Definition,
    add_tokens,
    serialize,
    steps_of,
    vocabulary_of,
)
from shardprep.media.text.library import Tokenizer, build_tokenizer, encode_texts, library_errors


@dataclass(frozen=True)
class TokenizerSpec:
    """`prefix` and `suffix` are the ids around one text. `vocab_size` is the largest id plus 1."""

    definition: str = field(repr=False)
    fingerprint: str
    vocab_size: int
    prefix: tuple[int, ...]
    suffix: tuple[int, ...]
    pad_id: int | None
    mask_id: int | None
    eos_id: int | None
    unk_id: int | None
    splits_special_tokens: bool = False  # The library leaves this one out of its JSON.
    pads_left: bool = False

    @property
    def padding_id(self) -> int:
        """What batches are padded with, even if there is no pad token."""
        return next(known for known in (self.pad_id, self.eos_id, 0) if known is not None)

    def build(self) -> Tokenizer:
        """A new tokenizer of the installed library."""
        return build_tokenizer(self.definition, self.splits_special_tokens)

    def encode(self, texts: list[str]) -> list[list[int]]:
        """The ids of each text, without `prefix` and `suffix`."""
        return encode_texts(self.tokenizer, self.splits_special_tokens, texts)

    def with_special_token(self, token: str) -> "TokenizerSpec":
        """A copy that gives one id for `token`, and for any other special token."""
        definition = json.loads(self.definition)
        add_tokens(definition, [{"content": token, "special": True}])
        return replace(
            self,
            definition=serialize(definition),
            vocab_size=_vocab_size(definition),
            splits_special_tokens=False,
        )

    def token_to_id(self, token: str) -> int | None:
        found: int | None = self.tokenizer.token_to_id(token)
        return found

    def id_to_token(self, token_id: int) -> str | None:
        return self.tokenizer.id_to_token(token_id) if 0 <= token_id < self.vocab_size else None

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return self.build()

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}


def describe(
    definition: Definition, special: Mapping[str, Any], splits_special_tokens: bool, pads_left: bool
) -> TokenizerSpec:
    """`special` has the ids of the pad, mask, eos and unk tokens, by field name."""
    prefix, suffix = _frame(definition)
    decisive = [
        steps_of(definition["normalizer"]) + steps_of(definition.get("piece_normalizer")),
        [{**step, "trim_offsets": None} for step in steps_of(definition["pre_tokenizer"])],
        definition["model"],
        definition["added_tokens"],
        splits_special_tokens,
        [prefix, suffix, special],
    ]
    return TokenizerSpec(
        definition=serialize(definition),
        fingerprint=hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest(),
        vocab_size=_vocab_size(definition),
        prefix=prefix,
        suffix=suffix,
        splits_special_tokens=splits_special_tokens,
        pads_left=pads_left,
        **special,
    )


def _vocab_size(definition: Definition) -> int:
    added = [token["id"] for token in definition["added_tokens"]]
    return int(max([*vocabulary_of(definition).values(), *added])) + 1


def _frame(definition: Definition) -> tuple[tuple[int, ...], tuple[int, ...]]:
    # Two texts of one id each differ only where the text stands.
    probe = {
        **definition,
        **dict.fromkeys(definition.keys() - {"version", "post_processor"}),
        "added_tokens": [],
        "model": {"type": "WordLevel", "vocab": {"a": 0, "b": 1}, "unk_token": "a"},
    }
    tokenizer = build_tokenizer(serialize(probe))
    with library_errors():
        a, b = (tokenizer.encode(text).ids for text in "ab")
    at = next(at for at in range(len(a)) if a[at] != b[at])
    return tuple(a[:at]), tuple(a[at + 1 :])
