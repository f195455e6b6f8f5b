"""Words that cost what English costs to tokenize, and to remember.

A word is whatever lies between spaces, with its capital and its punctuation. The constants were
fitted to 62,000 words of Wikipedia passages from Natural Questions and XQuAD: 1.30 BERT tokens
and 6.2 bytes per word, and 15,200 distinct words, growing as the text's length to the power 0.7.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.bytes_]

SIZE = 4_000_000
# Ranks, and the share of running text that commoner words make up. The last ranks lie beyond
# SIZE, and wrap around into the lexicon's rarest half.
_RANKS = (1, 2, 11, 101, 1e3, 1e4, 3e4, 1e5, 1e6, SIZE, 1e8)
_SHARES = (0, 0.063, 0.231, 0.395, 0.6, 0.84, 0.912, 0.952, 0.986, 0.993, 1)
# The chance of each trait, by rank.
_TRAIT_RANKS = (10, 100, 1e3, 1e4, 1e5, 1e6)
_CAPITAL = (0, 0.2, 0.28, 0.38, 0.45, 0.5)
_PUNCTUATION = (0, 0.04, 0.14, 0.36, 0.45, 0.5)
_SECOND_PIECE = (0, 0, 0.01, 0.12, 0.7, 1)
_THIRD_PIECE = (0, 0, 0, 0.02, 0.2, 0.5)
_NUMBER = (0, 0.02, 0.07, 0.08, 0.08, 0.08)
_NOT_ASCII = (0, 0, 0.004, 0.02, 0.04, 0.06)
_MARKS = ",,,,,,,.....);:?"
_LETTERS = "éééáíóöüñçłα\N{EN DASH}\N{EM DASH}\N{RIGHT SINGLE QUOTATION MARK}°中한"


def make_lexicon(vocabulary: Mapping[str, int], size: int = SIZE) -> Words:
    """Words from the commonest down, spelled with a WordPiece vocabulary in order of frequency."""
    rng = np.random.default_rng(0)
    pieces = [piece for piece in sorted(vocabulary, key=vocabulary.__getitem__) if piece.isascii()]
    # Single letters come first in a vocabulary, however rare they are as words.
    stems = _encoded([piece for piece in pieces if piece.isalpha() and len(piece) > 1])
    # Short words are commoner in running text than their places in a vocabulary suggest.
    stems = stems[np.argsort(np.arange(len(stems)) * np.strings.str_len(stems), kind="stable")]
    endings = _encoded([piece[2:] for piece in pieces if re.fullmatch("##[a-z]{1,3}", piece)])
    log_ranks = np.log(np.arange(1, size + 1))

    def having(trait: Sequence[float]) -> NDArray[np.intp]:
        return np.flatnonzero(rng.random(size) < np.interp(log_ranks, np.log(_TRAIT_RANKS), trait))

    # Room for the longest stem, two endings, a letter and a mark, so none is cut short.
    width = stems.itemsize + 2 * endings.itemsize + 4
    words = np.resize(stems, size).astype(f"S{width}")
    capital, number, marked = having(_CAPITAL), having(_NUMBER), having(_PUNCTUATION)
    words.view(np.uint8).reshape(size, width)[capital, 0] -= ord("a") - ord("A")
    for chosen, additions in (
        (having(_SECOND_PIECE), endings),
        (having(_NOT_ASCII), _encoded(_LETTERS)),
        (having(_THIRD_PIECE), endings),
    ):
        words[chosen] = np.strings.add(words[chosen], rng.choice(additions, len(chosen)))
    words[number] = rng.integers(number // 2 + 1).astype("S8")
    words[marked] = np.strings.add(words[marked], rng.choice(_encoded(_MARKS), len(marked)))
    return words


def draw_ranks(rng: np.random.Generator, count: int, size: int) -> NDArray[np.int64]:
    """Places in a lexicon of `size` words, with so heavy a tail that new ones keep coming."""
    ranks = np.exp(np.interp(rng.random(count), _SHARES, np.log(_RANKS))).astype(np.int64) - 1
    beyond = ranks >= size
    ranks[beyond] = size - 1 - ranks[beyond] % (size // 2)
    return ranks


def _encoded(texts: Sequence[str]) -> Words:
    return np.array([text.encode() for text in texts])
