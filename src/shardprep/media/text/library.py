"""The calls into `tokenizers` that differ between its version 1.0 and those before."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import tokenizers

from shardprep.errors import SourceError
from shardprep.media.text.definition import Definition, with_defaults

Tokenizer = Any
"""The library's `Tokenizer`, or its `CompiledTokenizer` from 1.0 on."""

_library: Any = tokenizers
_COMPILES = not tokenizers.__version__.startswith("0.")


class LibraryError(SourceError):
    """The library failed on a definition, which another version of it may accept."""


@contextmanager
def library_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The library raises nothing more specific.
        other = "'tokenizers<1'" if _COMPILES else "--upgrade tokenizers"
        raise LibraryError(
            f"tokenizers {tokenizers.__version__} failed to load it: {str(error).rstrip('.')}.\n"
            f"If it loads elsewhere, try another version: pip install {other}"
        ) from error


def read_definition(text: str) -> Definition:
    """Parses a tokenizer.json, to the same definition under any version of the library."""
    if _COMPILES:  # It would convert the definition to a format that older versions cannot read.
        return with_defaults(text)
    json.loads(text)  # What is not JSON is no fault of the library.
    definition: Definition = json.loads(build_tokenizer(text).to_str())
    return definition


def build_tokenizer(definition: str, splits_special_tokens: bool = False) -> Tokenizer:
    with library_errors():
        tokenizer = _library.Tokenizer.from_str(definition)
        if not _COMPILES:
            tokenizer.encode_special_tokens = splits_special_tokens
            return tokenizer
        if os.environ.get("TOKENIZERS_PARALLELISM") == "false":  # As workers set it.
            _library.set_max_threads(1)
        return tokenizer.compile()


def encode_texts(
    tokenizer: Tokenizer, splits_special_tokens: bool, texts: list[str]
) -> list[list[int]]:
    """The ids of each text, with no special tokens around them."""
    if _COMPILES:
        encodings = tokenizer.encode_batch(
            texts, add_special_tokens=False, encode_special_tokens=splits_special_tokens
        )
    else:
        encodings = tokenizer.encode_batch_fast(texts, add_special_tokens=False)
    return [encoding.ids for encoding in encodings]


def encode_words(
    tokenizer: Tokenizer, splits_special_tokens: bool, words: list[str]
) -> tuple[list[int], list[int]]:
    """The ids of all the words, and for each id the position of its word."""
    if _COMPILES:
        runs = encode_texts(tokenizer, splits_special_tokens, words)
        return list(chain.from_iterable(runs)), [at for at, run in enumerate(runs) for _ in run]
    # One encoding for all the words costs less than one each.
    encoding = tokenizer.encode(words, is_pretokenized=True, add_special_tokens=False)
    return encoding.ids, encoding.word_ids
