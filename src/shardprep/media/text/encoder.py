"""Many texts to ids, through a cache of texts, then one of words, then the tokenizer."""

import json
from collections.abc import Sequence
from functools import partial
from itertools import chain

import numpy as np
from numpy.typing import DTypeLike

from shardprep import kernels
from shardprep.errors import OptionError
from shardprep.fields.tokens import token_dtype
from shardprep.media.text.cache import IdCache
from shardprep.media.text.library import encode_words
from shardprep.media.text.ragged import Counts, Ids, Texts, Tokenize, gather_ragged
from shardprep.media.text.spec import TokenizerSpec
from shardprep.media.text.splitting import splits_at_spaces
from shardprep.media.text.wordpiece import AsciiWordPiece, is_bert_like

_WORDS_ALONE_BYTES = 32_000_000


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
        """The first `most` ids of each UTF-8 text, end to end, and each text's full count.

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
