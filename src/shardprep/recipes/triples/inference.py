"""Texts in memory, tokenized by the code that prepares datasets."""

import functools
import threading
from collections.abc import Sequence

import numpy as np
import torch

from shardprep.codecs.text.encoder import TextEncoder
from shardprep.errors import BadInputError, OptionError
from shardprep.fields.tokens import TokenTexts
from shardprep.interface import Sample
from shardprep.interface.collator import InferenceSample
from shardprep.recipes.triples.collate import unpack_sample
from shardprep.recipes.triples.encode import interleave
from shardprep.recipes.triples.framing import Framed, Framing, make_framing
from shardprep.recipes.triples.recipe import Triples

_CACHE_BYTES = 16_000_000
_ONE_AT_A_TIME = threading.Lock()  # Servers call from many threads, and an encoder has state.


@functools.lru_cache(maxsize=4)
def _load(recipe: Triples) -> tuple[Framing, TextEncoder]:
    framing = make_framing(recipe)
    return framing, TextEncoder(framing.spec, _CACHE_BYTES)


def sample_of(recipe: Triples, query: str, passages: Sequence[str]) -> Sample:
    with _ONE_AT_A_TIME:
        framing, encoder = _load(recipe)
        framed = framing.queries(encoder, _utf8(query)), framing.passages(encoder, _utf8(passages))
    return InferenceSample(unpack_sample(interleave(*framed), 0))


def encode_queries(
    recipe: Triples, texts: str | Sequence[str], attend_to_mask_tokens: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    with _ONE_AT_A_TIME:
        framing, encoder = _load(recipe)
        framed = framing.queries(encoder, _utf8(texts))
    ids, mask = _padded(framed, recipe.query_maxlen, framing.facts["query_filler_id"])
    return ids, mask.fill_(1) if attend_to_mask_tokens else mask


def encode_passages(
    recipe: Triples, texts: str | Sequence[str]
) -> tuple[torch.Tensor, torch.Tensor]:
    with _ONE_AT_A_TIME:
        framing, encoder = _load(recipe)
        framed = framing.passages(encoder, _utf8(texts))
    return _padded(framed, int(framed.lengths.max()), framing.facts["pad_id"])


def _padded(framed: Framed, width: int, filler: int) -> tuple[torch.Tensor, torch.Tensor]:
    texts = TokenTexts(framed.tokens, framed.lengths)
    ids, mask = texts.padded(np.arange(len(framed.lengths)), width, filler)
    return torch.from_numpy(ids), torch.from_numpy(mask)


def _utf8(texts: str | Sequence[str]) -> list[bytes]:
    listed = [texts] if isinstance(texts, str) else list(texts)
    if not listed or not all(isinstance(text, str) for text in listed):
        raise OptionError("give a string, or a list of at least one.")
    try:
        return [text.encode() for text in listed]
    except UnicodeEncodeError as error:
        raise BadInputError(f"a text is not valid Unicode: {error.reason}") from None
