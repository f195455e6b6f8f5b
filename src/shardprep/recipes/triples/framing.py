"""The special tokens around a text's word pieces."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardprep.codecs.text.encoder import TextEncoder
from shardprep.codecs.text.ragged import gather_ragged
from shardprep.codecs.text.tokenizer import TokenizerSpec
from shardprep.errors import OptionError
from shardprep.recipes.triples.recipe import Triples

_SPARE_TOKEN = re.compile(r"[\[<]\|?(unused|extra_id|reserved).*[\]>]|\[[QD]\] ?", re.IGNORECASE)


class Frame(NamedTuple):
    head: tuple[int, ...]
    tail: tuple[int, ...]
    room: int
    """For word pieces."""


class Framed(NamedTuple):
    tokens: NDArray[Any]
    """The texts end to end."""
    lengths: NDArray[np.int64]
    truncated: NDArray[np.int64]
    """How many word pieces each text lost."""


@dataclass(frozen=True)
class Framing:
    spec: TokenizerSpec
    query: Frame
    passage: Frame
    facts: dict[str, Any]
    warnings: list[str]

    def queries(self, encoder: TextEncoder, texts: Sequence[bytes]) -> Framed:
        pieces, counts = encoder.encode(texts, self.query.room)
        if self.spec.pad_id is not None:
            # ColBERT finds a query's padding by id, so a literal padding token becomes filler too.
            pieces = np.where(pieces == self.spec.pad_id, self.facts["query_filler_id"], pieces)
        return _framed(self.query, pieces, counts)

    def passages(self, encoder: TextEncoder, texts: Sequence[bytes]) -> Framed:
        return _framed(self.passage, *encoder.encode(texts, self.passage.room))


def _framed(frame: Frame, pieces: NDArray[Any], counts: NDArray[np.int64]) -> Framed:
    kept = np.minimum(counts, frame.room)
    head, tail = len(frame.head), len(frame.tail)
    values = np.concatenate([np.array(frame.head + frame.tail, pieces.dtype), pieces])
    starts, lengths = np.empty((2, len(kept), 3), np.int64)
    starts[:], lengths[:] = (0, 0, head), (head, 0, tail)
    starts[:, 1], lengths[:, 1] = head + tail + np.cumsum(kept) - kept, kept
    tokens = gather_ragged(values, starts.ravel(), lengths.ravel())
    return Framed(tokens, head + kept + tail, counts - kept)


def make_framing(recipe: Triples) -> Framing:
    spec = recipe.tokenizer_spec()
    warnings: list[str] = []
    query_marker = _marker_id(spec, "--query-marker", recipe.query_marker, warnings)
    doc_marker = _marker_id(spec, "--doc-marker", recipe.doc_marker, warnings)
    pad_id = spec.padding_id
    if spec.mask_id is None:
        warnings.append(f"{recipe.tokenizer} has no mask token, so id {pad_id} fills out queries.")
    facts = {
        "tokenizer_fingerprint": spec.fingerprint,
        "vocab_size": spec.vocab_size,
        "prefix_ids": spec.prefix,
        "suffix_ids": spec.suffix,
        "query_marker_id": query_marker,
        "doc_marker_id": doc_marker,
        "pad_id": pad_id,
        "query_filler_id": pad_id if spec.mask_id is None else spec.mask_id,
    }
    query = _frame(spec, query_marker, "--query-maxlen", recipe.query_maxlen)
    passage = _frame(spec, doc_marker, "--doc-maxlen", recipe.doc_maxlen)
    return Framing(spec, query, passage, facts, warnings)


def _frame(spec: TokenizerSpec, marker: int | None, option: str, longest: int) -> Frame:
    head = (*spec.prefix, *([] if marker is None else [marker]))
    special = len(head) + len(spec.suffix)
    if longest <= special:
        raise OptionError(f"{option} {longest} leaves no room beside the {special} special tokens.")
    return Frame(head, spec.suffix, longest - special)


def _marker_id(
    spec: TokenizerSpec, option: str, marker: int | str | None, warnings: list[str]
) -> int | None:
    if marker is None:
        return None
    if isinstance(marker, str):
        if (found := spec.token_to_id(marker)) is None:
            raise OptionError(f"{option} {marker} is not a token of the tokenizer.")
        return found
    token = spec.id_to_token(marker) if marker < spec.vocab_size else None
    if token is None:
        raise OptionError(
            f"{option} {marker} is not among the tokenizer's {spec.vocab_size:,} ids."
        )
    if not _SPARE_TOKEN.fullmatch(token):
        warnings.append(
            f"{option} {marker} is {token!r} in this tokenizer, which is not a spare token.\n"
            f"Give {option} a token by name, or none."
        )
    return marker
