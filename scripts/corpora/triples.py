"""Triples of queries and passages that cost what MS MARCO's cost to tokenize, and to remember.

A word is whatever lies between spaces, with its capital and its punctuation. The constants were
fitted to 62,000 words of Wikipedia passages from Natural Questions and XQuAD: 1.30 BERT tokens
and 6.2 bytes per word, and 15,200 distinct words, growing as the text's length to the power 0.7.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.bytes_]

_LEXICON_SIZE = 4_000_000
# Ranks, and the share of running text that commoner words make up. The last ranks lie beyond the
# lexicon, and wrap around into its rarest half.
_RANKS = (1, 2, 11, 101, 1e3, 1e4, 3e4, 1e5, 1e6, _LEXICON_SIZE, 1e8)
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
_CHUNK = 10_000


class Length(NamedTuple):
    """The length of a kind of text, in words."""

    mean: float
    deviation: float


QUERY, PASSAGE = Length(6, 2.5), Length(56, 23)


class Author:
    """Draws texts, which are the same on every run."""

    def __init__(self, vocabulary: Mapping[str, int]) -> None:
        words = np.strings.add(_make_lexicon(vocabulary), b" ")
        self._sizes = np.strings.str_len(words).astype(np.uint8)
        self._starts = np.cumsum(self._sizes, dtype=np.int32) - self._sizes
        self._letters = np.frombuffer(words.tobytes().replace(b"\0", b""), np.uint8)
        self.restarted()

    def restarted(self) -> Self:
        """Go back to the first texts, so that a corpus does not depend on those before it."""
        self.rng = np.random.default_rng(1)
        return self

    def texts(self, count: int, length: Length) -> list[bytes]:
        """Draw texts of which no two are equal."""
        texts: dict[bytes, None] = {}
        while missing := count - len(texts):
            texts.update(dict.fromkeys(self._draw(min(missing, _CHUNK), length)))
        return list(texts)

    def _draw(self, count: int, length: Length) -> list[bytes]:
        shape = (length.mean / length.deviation) ** 2
        words = self.rng.gamma(shape, length.mean / shape, count).round().clip(2).astype(np.int64)
        ranks = _draw_ranks(self.rng, int(words.sum()), len(self._sizes))
        sizes = self._sizes[ranks]
        ends = np.cumsum(sizes, dtype=np.int32)
        places = np.repeat(self._starts[ranks] - (ends - sizes), sizes)
        places += np.arange(len(places), dtype=np.int32)
        letters = self._letters.take(places)
        letters[ends[words.cumsum() - 1] - 1] = ord("\n")
        return letters.tobytes().splitlines()


def write_triples(author: Author, path: Path, count: int, recurrences: int = 1) -> None:
    """Write each text `recurrences` times, in rows that are scattered at random."""

    def column(size: int, length: Length) -> list[bytes]:
        texts = author.texts(-(-size // recurrences), length)
        return [texts[place] for place in (author.rng.permutation(size) // recurrences).tolist()]

    queries, passages = column(count, QUERY), column(2 * count, PASSAGE)
    _write(path, b"%b\t%b\t%b\n", zip(queries, passages[:count], passages[count:], strict=True))


def stream_triples(author: Author, path: Path, count: int) -> None:
    """Write more triples than memory holds. Texts are drawn afresh, so only short queries recur."""

    def rows() -> Iterator[tuple[bytes, ...]]:
        for size in _chunks(count):
            columns = (author.texts(size, length) for length in (QUERY, PASSAGE, PASSAGE))
            yield from zip(*columns, strict=True)

    _write(path, b"%b\t%b\t%b\n", rows())


def write_numbered_texts(author: Author, path: Path, count: int, length: Length) -> None:
    texts = (text for size in _chunks(count) for text in author.texts(size, length))
    _write(path, b"%d\t%b\n", enumerate(texts))


def write_id_triples(path: Path, count: int, queries: int, passages: int) -> None:
    rng = np.random.default_rng(2)
    chunks = (rng.integers([queries, passages, passages], size=(n, 3)) for n in _chunks(count))
    _write(path, b"%d\t%d\t%d\n", (tuple(row) for chunk in chunks for row in chunk.tolist()))


def count_words(path: Path) -> tuple[int, int]:
    """Count all the words of a file, and the distinct ones."""
    total = 0
    distinct: set[bytes] = set()
    with path.open("rb") as file:
        for words in map(bytes.split, file):
            total += len(words)
            distinct.update(words)
    return total, len(distinct)


def _chunks(count: int) -> Iterator[int]:
    return (min(_CHUNK, count - start) for start in range(0, count, _CHUNK))


def _write(path: Path, line: bytes, rows: Iterable[tuple[object, ...]]) -> None:
    with path.open("wb", buffering=2**20) as file:
        file.writelines(line % row for row in rows)


def _make_lexicon(vocabulary: Mapping[str, int], size: int = _LEXICON_SIZE) -> Words:
    """Spell words, from the commonest down, with a WordPiece vocabulary in order of frequency."""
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


def _draw_ranks(rng: np.random.Generator, count: int, size: int) -> NDArray[np.int64]:
    """Draw places in a lexicon of `size` words, with so heavy a tail that new ones keep coming."""
    ranks = np.exp(np.interp(rng.random(count), _SHARES, np.log(_RANKS))).astype(np.int64) - 1
    beyond = ranks >= size
    ranks[beyond] = size - 1 - ranks[beyond] % (size // 2)
    return ranks


def _encoded(texts: Sequence[str]) -> Words:
    return np.array([text.encode() for text in texts])
