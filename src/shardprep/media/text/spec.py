"""A tokenizer as plain data, which the driver loads once and sends to its workers."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer

from shardprep.media.text.splitting import steps_of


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
        """A new tokenizer, which the caller may change."""
        tokenizer: Tokenizer = Tokenizer.from_str(self.definition)
        tokenizer.encode_special_tokens = self.splits_special_tokens
        return tokenizer

    def token_to_id(self, token: str) -> int | None:
        found: int | None = self._tokenizer.token_to_id(token)
        return found

    def id_to_token(self, token_id: int) -> str | None:
        return self._tokenizer.id_to_token(token_id) if 0 <= token_id < self.vocab_size else None

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return self.build()

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}


def describe(
    tokenizer: Tokenizer, special: Mapping[str, Any], pads_left: bool = False
) -> TokenizerSpec:
    """`special` has the ids of the pad, mask, eos and unk tokens, by field name."""
    definition = tokenizer.to_str()
    parts = json.loads(definition)
    prefix, suffix = _frame(tokenizer)
    decisive = [
        steps_of(tokenizer.normalizer),
        [{**step, "trim_offsets": None} for step in steps_of(tokenizer.pre_tokenizer)],
        parts["model"],
        parts["added_tokens"],
        tokenizer.encode_special_tokens,
        [prefix, suffix, special],
    ]
    return TokenizerSpec(
        definition=definition,
        fingerprint=hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest(),
        vocab_size=max(tokenizer.get_vocab().values()) + 1,
        prefix=prefix,
        suffix=suffix,
        splits_special_tokens=tokenizer.encode_special_tokens,
        pads_left=pads_left,
        **special,
    )


def _frame(tokenizer: Tokenizer) -> tuple[tuple[int, ...], tuple[int, ...]]:
    # Padding makes a text of one id, whatever the vocabulary. No real token has this id.
    stand_in = 2**32 - 1
    text = tokenizer.encode("", add_special_tokens=False)
    text.pad(1, pad_id=stand_in)
    ids = tokenizer.post_process(text).ids
    at = ids.index(stand_in)
    return tuple(ids[:at]), tuple(ids[at + 1 :])
