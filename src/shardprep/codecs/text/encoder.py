"""Many texts to ids, through a cache of texts, then one of words, then the tokenizer."""

import json
from collections.abc import Sequence
from functools import partial
from itertools import chain
from types import ModuleType

import numpy as np
from numpy.typing import DTypeLike

from shardprep import kernels
from shardprep.codecs.text.cache import IdCache, TableNumbering
from shardprep.codecs.text.definition import Definition, Step, steps_of, vocabulary_of
from shardprep.codecs.text.ragged import Counts, Ids, Texts, Tokenize, gather_ragged
from shardprep.codecs.text.tokenizer import TokenizerSpec, encode_words
from shardprep.errors import OptionError
from shardprep.fields.tokens import token_dtype

_WORDS_ALONE_BYTES = 32_000_000

# These keep a space, and never let what is on one side of it change the other. SentencePiece's
# Precompiled does not qualify: it works on graphemes, and a space can be part of one.
_LOCAL_NORMALIZERS = {"BertNormalizer", "Lowercase", "StripAccents", "NFC", "NFD", "NFKC", "NFKD"}
_SPACE_DROPPERS = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
_LOCAL_PRE_TOKENIZERS = _SPACE_DROPPERS | {"ByteLevel", "Digits", "Punctuation"}

_LONGEST_RUN = 100  # The kernel leaves words with longer runs of letters to the library.


class TextEncoder:
    """Gives the tokenizer's own ids, whatever was encoded before. For one thread at a time.

    Between calls the two caches hold at most `cache_bytes` together. With 0 no text is remembered,
    and words get 32 MB. `by_word` says whether this tokenizer lets words be remembered at all.
    """

    def __init__(self, spec: TokenizerSpec, cache_bytes: int = 128_000_000) -> None:
        if cache_bytes < 0:
            raise OptionError(f"The cache cannot hold {cache_bytes} bytes. Pass 0 or more.")
        definition = json.loads(spec.definition)
        self.dtype = token_dtype(spec.vocab_size)
        self.by_word = splits_at_spaces(definition)
        tokenize: Tokenize = partial(_tokenize_texts, spec, self.dtype)
        word_bytes = 0
        if self.by_word:
            word_bytes = cache_bytes // 2 if cache_bytes else _WORDS_ALONE_BYTES
            tokenize = partial(_tokenize_words, spec, self.dtype)
            if kernels.native and is_bert_like(definition):
                tokenize = AsciiWordPiece(kernels.native, definition, self.dtype, tokenize)
            tokenize = IdCache(tokenize, self.dtype, word_bytes, by_word=True)
        if cache_bytes:
            tokenize = IdCache(tokenize, self.dtype, cache_bytes - word_bytes, by_word=False)
        self._tokenize = tokenize

    def encode(self, texts: Sequence[bytes], most: int) -> tuple[Ids, Counts]:
        """Return the first `most` ids of each UTF-8 text, end to end, and each full count.

        No special tokens are added.
        """
        ids, lengths = self._tokenize(Texts.pack(texts))
        if lengths.max(initial=0) > most:
            ids = gather_ragged(ids, lengths.cumsum() - lengths, np.minimum(lengths, most))
        return ids, lengths


def _tokenize_texts(spec: TokenizerSpec, dtype: DTypeLike, texts: Texts) -> tuple[Ids, Counts]:
    runs = spec.encode([text.decode() for text in texts.unpack()])
    lengths = np.fromiter(map(len, runs), np.int64, len(runs))
    return np.fromiter(chain.from_iterable(runs), dtype, lengths.sum()), lengths


def _tokenize_words(spec: TokenizerSpec, dtype: DTypeLike, words: Texts) -> tuple[Ids, Counts]:
    strings = [word.decode() for word in words.unpack()]
    ids, owners = encode_words(spec.tokenizer, spec.splits_special_tokens, strings)
    return np.array(ids, dtype), np.bincount(np.array(owners, np.int64), minlength=len(strings))


def splits_at_spaces(definition: Definition) -> bool:
    """Tell whether a text's ids are always those of its space-separated words, in turn.

    Every model sees one pre-token at a time, so the answer lies in the steps before it. A step that
    is not known to be safe counts as unsafe.
    """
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


def is_bert_like(definition: Definition) -> bool:
    """Tell whether `AsciiWordPiece` gives this tokenizer's ids."""
    kinds = [(definition[part] or {}).get("type") for part in ("normalizer", "pre_tokenizer")]
    model = definition["model"]
    return (
        [*kinds, model["type"]] == ["BertNormalizer", "BertPreTokenizer", "WordPiece"]
        and model["continuing_subword_prefix"] == "##"
        and (model.get("max_input_chars_per_word") or 0) >= _LONGEST_RUN
    )


class AsciiWordPiece:
    """Cuts words of printable ASCII into BERT's word pieces, in C.

    The library needs over 10 µs for a word, so a few per cent of new words would cost more than all
    the rest. On printable ASCII its rules come down to case, punctuation and the longest match. A
    word with other bytes, an unknown piece or an added token is passed to `library`.
    """

    def __init__(
        self, native: ModuleType, definition: Definition, dtype: DTypeLike, library: Tokenize
    ) -> None:
        vocabulary = vocabulary_of(definition)
        pieces = [piece for piece in vocabulary if piece.isascii()]
        self._pieces = TableNumbering(native, by_word=False)
        self._pieces.number(Texts.pack([piece.encode() for piece in pieces]))
        self._ids: Ids = np.array([vocabulary[piece] for piece in pieces], dtype)
        self._spelling = _spelling(definition)
        self._cut_words = native.cut_words
        self._library = library

    def __call__(self, words: Texts) -> tuple[Ids, Counts]:
        numbers, lengths = np.empty(len(words.data), np.int64), np.empty_like(words.ends)
        total = self._cut_words(*self._pieces.table, self._spelling, *words, numbers, lengths)
        ids = self._ids.take(numbers[:total])
        left = lengths < 0
        if not left.any():
            return ids, lengths
        other_ids, other_lengths = self._library(words.select(left))
        lengths[left] = 0
        starts = lengths.cumsum() - lengths
        lengths[left] = other_lengths
        starts[left] = total + other_lengths.cumsum() - other_lengths
        return gather_ragged(np.concatenate([ids, other_ids]), starts, lengths), lengths


def _spelling(definition: Definition) -> bytes:
    """Return each byte as the normalizer spells it, or 0 where its word needs the library."""
    normalize = str.lower if definition["normalizer"]["lowercase"] else str
    # A word cannot hold an added token without holding any one character of it, here a rare one.
    signs = {
        min(
            normalize(token["content"]) if token["normalized"] else token["content"],
            key=str.isalnum,
        )
        for token in definition["added_tokens"]
    }
    spelling = bytearray(256)
    for byte in range(ord("!"), ord("~") + 1):
        spelled = normalize(chr(byte))
        if signs.isdisjoint((chr(byte), spelled)):
            spelling[byte] = ord(spelled)
    return bytes(spelling)
