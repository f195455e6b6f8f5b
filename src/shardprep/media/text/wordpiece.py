"""BERT's word pieces for words of printable ASCII, in C.

The library needs over 10 µs for a word, so a few per cent of new words would cost more than all
the rest. On printable ASCII its rules come down to case, punctuation and the longest match.
"""

from types import ModuleType

import numpy as np
from numpy.typing import DTypeLike

from shardprep.media.text.definition import Definition, vocabulary_of
from shardprep.media.text.numbering import TableNumbering
from shardprep.media.text.ragged import Counts, Ids, Texts, Tokenize, gather_ragged

_LONGEST_RUN = 100  # The kernel leaves words with longer runs of letters to the library.


def is_bert_like(definition: Definition) -> bool:
    kinds = [(definition[part] or {}).get("type") for part in ("normalizer", "pre_tokenizer")]
    model = definition["model"]
    return (
        [*kinds, model["type"]] == ["BertNormalizer", "BertPreTokenizer", "WordPiece"]
        and model["continuing_subword_prefix"] == "##"
        and (model.get("max_input_chars_per_word") or 0) >= _LONGEST_RUN
    )


class AsciiWordPiece:
    """Passes to `library` each word that has other bytes, an unknown piece or an added token."""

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
    """Each byte as the normalizer spells it, or 0 where its word needs the library."""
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
