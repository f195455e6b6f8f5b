"""The writing half: spans of a file to blocks of token ids."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardprep.fields.tokens import token_dtype
from shardprep.interface import FileStamp, Input, Record, Rejection, Survey, Tally
from shardprep.interface.limits import Limits
from shardprep.media.tables.text_file import stamp_table
from shardprep.media.text import TextEncoder, gather_ragged
from shardprep.media.text.stored import tokenizer_assets
from shardprep.recipes.triples.framing import Framed, Framing, make_framing
from shardprep.recipes.triples.recipe import Triples
from shardprep.recipes.triples.sources import Rows, Span, TripleSource, examine, find_remainder
from shardprep.sources.stamps import check_stamp, explain_fault
from shardprep.storage.prefetch import Fetch, Prefetcher
from shardprep.storage.urls import base_name, hide_secrets, hiding_secrets, is_url

# Large enough that tar's headers are a few per cent, small enough that one sample is cheap to get.
_BLOCK_BYTES = 48_000
_BLOCKS_IN_A_SPAN = 8
_BYTES_PER_TOKEN = 4.4


class Scanned(NamedTuple):
    source: TripleSource
    framing: Framing
    paths: list[str]
    block_rows: int


def scan(recipe: Triples, path: str, survey: Survey) -> Iterator[Input]:
    """An input for each span of about a thousand rows that no earlier job took."""
    framing = make_framing(recipe)
    given = path, recipe.queries, recipe.collection
    with _reading(path, given):
        source = examine(
            path,
            queries=recipe.queries,
            collection=recipe.collection,
            columns=recipe.columns,
            nway=recipe.nway,
            unquote=recipe.unquote,
            encoding=recipe.encoding,
            scratch=survey.scratch,
            limits=Limits.of(recipe),
        )
        stamps = tuple(map(_stamp, source.files))
        row_bytes = _row_bytes(recipe, source, framing)
        block_rows = max(1, _BLOCK_BYTES // row_bytes)
        span_rows = block_rows * _BLOCKS_IN_A_SPAN
        if survey.shard_size:
            span_rows = max(1, min(span_rows, survey.shard_size // row_bytes // 4))
        survey.facts.update(framing.facts, nway=source.nway, scores=source.scored)
        survey.assets.update(tokenizer_assets(framing.spec))
        survey.warnings += framing.warnings + [hide_secrets(w, given) for w in source.warnings]
        survey.for_workers = Scanned(source, framing, source.files, block_rows)
        survey.sequential, survey.rows = source.sequential, 0
        start, stop, survey.mark, survey.continues = find_remainder(
            path, source, survey.earlier, survey.limit
        )
        # The writer applies --limit to inputs too, so more spans than that would lose rows.
        for span in source.spans(start, stop, span_rows, survey.limit):
            survey.rows += span.rows
            yield Input(str(span.start), base_name(path), span.rows * row_bytes, stamps, span)


def _row_bytes(recipe: Triples, source: TripleSource, framing: Framing) -> int:
    query = min(recipe.query_maxlen, 4 + source.query_bytes / _BYTES_PER_TOKEN)
    passage = min(recipe.doc_maxlen, 4 + source.passage_bytes / _BYTES_PER_TOKEN)
    return round((query + source.nway * passage) * token_dtype(framing.spec.vocab_size).itemsize)


def _stamp(path: str) -> FileStamp:
    return stamp_table(path)._replace(path=base_name(path))


@contextmanager
def _reading(path: str, paths: Sequence[str | None]) -> Iterator[None]:
    try:
        with hiding_secrets(*paths):
            yield
    except OSError as error:
        raise explain_fault(error.filename or path, error) from error


class TriplesEncoder:
    def __init__(self, recipe: Triples, survey: Survey) -> None:
        self._scanned: Scanned = survey.for_workers
        self._texts = TextEncoder(self._scanned.framing.spec, int(recipe.cache_size))
        with _reading(self._scanned.paths[0], self._scanned.paths):
            self._read = self._scanned.source.reader(survey.scratch)
        self._prefetcher = Prefetcher[Rows]()
        self._followed: set[Span] = set()

    def prefetch(self, inputs: Sequence[Input]) -> None:
        spans = [Span(*item.payload) for item in inputs]
        self._followed = set(spans[:-1])
        if self._scanned.source.ranged:
            self._prefetcher.expect(
                Fetch(span, span.stop - span.start, partial(self._read, span)) for span in spans
            )

    def __call__(self, item: Input) -> Iterator[Record | Rejection | Tally]:
        source, framing, paths, block_rows = self._scanned
        span = Span(*item.payload)
        with _reading(paths[0], paths):
            rows = self._prefetcher.result(span, partial(self._read, span))
            for path, stamp in zip(paths, item.files, strict=True):
                # A look after a shard's last span vouches for all of them, and spares requests.
                if span not in self._followed or not is_url(path):
                    check_stamp(path, stamp)
        for line, reason in rows.problems:
            yield Rejection(f"{item.source} {source.place_word}", reason, line)
        counts = dict(rows.counts)
        if rows.queries:
            queries = framing.queries(self._texts, rows.queries)
            passages = framing.passages(self._texts, rows.passages)
            counts.update(
                truncated_queries=int(np.count_nonzero(queries.truncated)),
                truncated_passages=int(np.count_nonzero(passages.truncated)),
            )
            lost = np.column_stack([queries.truncated, passages.truncated.reshape(-1, source.nway)])
            arrays = interleave(queries, passages)
            if rows.scores is not None:
                arrays["scores"] = np.array(rows.scores, np.float32).reshape(-1, source.nway)
            yield from _blocks(np.asarray(rows.numbers), arrays, lost.astype(np.uint32), block_rows)
        yield Tally(counts, rows.lines)


def interleave(queries: Framed, passages: Framed) -> dict[str, NDArray[Any]]:
    """A block's arrays, in which each query is followed by its passages."""
    lengths = np.column_stack([queries.lengths, passages.lengths.reshape(len(queries.lengths), -1)])
    sizes = np.stack([queries.lengths, lengths[:, 1:].sum(1)])
    starts = np.cumsum(sizes).reshape(sizes.shape) - sizes
    both = np.concatenate([queries.tokens, passages.tokens])
    tokens = gather_ragged(both, starts.T.ravel(), sizes.T.ravel())
    return {"tokens": tokens, "lengths": lengths.astype(np.uint16)}


def _blocks(
    rows: NDArray[Any], arrays: dict[str, NDArray[Any]], truncated: NDArray[Any], size: int
) -> Iterator[Record]:
    count = max(1, round(len(rows) / size))
    first_tokens = np.concatenate([[0], np.cumsum(arrays["lengths"].sum(1, dtype=np.int64))])
    longest = arrays["lengths"][:, 1:].max(1)
    for start, stop in itertools.pairwise(len(rows) * part // count for part in range(count + 1)):
        block = {name: array[start:stop] for name, array in arrays.items()}
        block["tokens"] = arrays["tokens"][first_tokens[start] : first_tokens[stop]]
        columns = {"length": longest[start:stop], "truncated": truncated[start:stop]}
        yield Record(rows[start:stop], block, columns=columns)
