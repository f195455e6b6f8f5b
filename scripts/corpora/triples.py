"""Queries and passages of the lengths that MS MARCO's have, and files of triples made of them."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scripts.corpora.words import draw_ranks, make_lexicon

_CHUNK = 10_000


class Length(NamedTuple):
    """In words."""

    mean: float
    deviation: float


QUERY, PASSAGE = Length(6, 2.5), Length(56, 23)


class Author:
    """Draws texts, which are the same on every run."""

    def __init__(self, vocabulary: Mapping[str, int]) -> None:
        words = np.strings.add(make_lexicon(vocabulary), b" ")
        self._sizes = np.strings.str_len(words).astype(np.uint8)
        self._starts = np.cumsum(self._sizes, dtype=np.int32) - self._sizes
        self._letters = np.frombuffer(words.tobytes().replace(b"\0", b""), np.uint8)
        self.rng = np.random.default_rng(1)

    def texts(self, count: int, length: Length) -> list[bytes]:
        """No two are equal."""
        texts: dict[bytes, None] = {}
        while missing := count - len(texts):
            texts.update(dict.fromkeys(self._draw(min(missing, _CHUNK), length)))
        return list(texts)

    def _draw(self, count: int, length: Length) -> list[bytes]:
        shape = (length.mean / length.deviation) ** 2
        words = self.rng.gamma(shape, length.mean / shape, count).round().clip(2).astype(np.int64)
        ranks = draw_ranks(self.rng, int(words.sum()), len(self._sizes))
        sizes = self._sizes[ranks]
        ends = np.cumsum(sizes, dtype=np.int32)
        places = np.repeat(self._starts[ranks] - (ends - sizes), sizes)
        places += np.arange(len(places), dtype=np.int32)
        letters = self._letters.take(places)
        letters[ends[words.cumsum() - 1] - 1] = ord("\n")
        return letters.tobytes().splitlines()


def write_triples(author: Author, path: Path, count: int, recurrences: int = 1) -> None:
    """Each text appears `recurrences` times, in rows that are scattered at random."""

    def column(size: int, length: Length) -> list[bytes]:
        texts = author.texts(-(-size // recurrences), length)
        return [texts[place] for place in (author.rng.permutation(size) // recurrences).tolist()]

    queries, passages = column(count, QUERY), column(2 * count, PASSAGE)
    _write(path, b"%b\t%b\t%b\n", zip(queries, passages[:count], passages[count:], strict=True))


def stream_triples(author: Author, path: Path, count: int) -> None:
    """More triples than memory holds. Every text is drawn afresh, so only short queries recur."""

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
    """All the words of a file, and the distinct ones."""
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
