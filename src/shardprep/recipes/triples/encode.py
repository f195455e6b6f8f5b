"""The writing half: spans of a file to blocks of token ids."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardprep.codecs.text.encoder import TextEncoder
from shardprep.codecs.text.ragged import gather_ragged
from shardprep.codecs.text.tokenizer import tokenizer_assets
from shardprep.errors import SourceError
from shardprep.fields.tokens import token_dtype
from shardprep.interface import Input, Record, Rejection, Survey, Tally
from shardprep.interface.limits import Limits
from shardprep.recipes.triples.framing import Framed, Framing, make_framing
from shardprep.recipes.triples.recipe import Triples
from shardprep.recipes.triples.roles import RowOptions
from shardprep.recipes.triples.rows import ExaminedTable, RowShape, SpanRows, check_options, examine
from shardprep.sources.stamps import check_stamp, explain_fault
from shardprep.sources.tables import EmptyTableError, TableFile
from shardprep.sources.tables.spans import RowSpan, SpanReader, SpanTable, cut_spans
from shardprep.sources.tables.watermark import Remainder, Watermarks
from shardprep.storage.prefetch import Fetch, Prefetcher
from shardprep.storage.urls import base_name, hide_secrets, hiding_secrets, is_url

# Large enough that tar's headers are a few per cent, small enough that one sample is cheap to get.
_BLOCK_BYTES = 48_000
_BLOCKS_IN_A_SPAN = 8
_BYTES_PER_TOKEN = 4.4


class Sources(NamedTuple):
    """This is what the scan hands to the workers."""

    framing: Framing
    shape: RowShape
    tables: list[SpanTable]
    block_rows: int
    writer_counts_lines: bool

    @property
    def text_files(self) -> list[TableFile]:
        return self.shape.texts.files if self.shape.texts else []


def scan(recipe: Triples, source: str, survey: Survey) -> Iterator[Input]:
    """Yield an input for each span of about a thousand rows that no earlier job took.

    Its payload is the span, followed by the table's number if the source may have several.
    """
    framing = make_framing(recipe)
    columns = tuple(recipe.columns) if recipe.columns else None
    options = RowOptions(
        recipe.queries,
        recipe.collection,
        columns,
        recipe.nway,
        recipe.unquote,
        recipe.encoding,
        Limits.of(recipe),
    )
    check_options(options)
    given = source, recipe.queries, recipe.collection
    with _reading(source, given):
        files, several = [(base_name(source), TableFile.at(source))], False
        watermarks = Watermarks(survey, several)
        warnings: list[str] = []
        taken = _take(files, options, watermarks, survey.scratch, warnings, several)
        survey.warnings += framing.warnings + [hide_secrets(each, given) for each in warnings]
        if not taken:
            raise SourceError(f"{source} has no rows. Add a query, a positive and a negative.")
        first = taken[0][1]
        row_bytes = _row_bytes(recipe, first, framing)
        block_rows = max(1, _BLOCK_BYTES // row_bytes)
        span_rows = block_rows * _BLOCKS_IN_A_SPAN
        if survey.shard_size:
            span_rows = max(1, min(span_rows, survey.shard_size // row_bytes // 4))
        tables = [examined.table for _, examined, _ in taken]
        sources = Sources(framing, first.shape, tables, block_rows, watermarks.writer_counts_lines)
        survey.facts.update(framing.facts, nway=first.shape.nway, scores=first.shape.scored)
        survey.assets.update(tokenizer_assets(framing.spec))
        survey.for_workers = sources
        survey.sequential, survey.rows = any(table.streamed for table in tables), 0
        text_stamps = [
            file.stamp._replace(path=base_name(file.name)) for file in sources.text_files
        ]
        for number, (name, (table, *_), (start, stop, most)) in enumerate(taken):
            stamps = (table.stored.stamp._replace(path=name), *text_stamps)
            for span in cut_spans(start, stop, span_rows, table.row_size, most):
                survey.rows += span.rows
                key, payload = (
                    (f"{number}:{span.start}", (*span, number))
                    if several
                    else (str(span.start), span)
                )
                yield Input(key, name, span.rows * row_bytes, stamps, payload)


def _take(
    files: Iterable[tuple[str, TableFile]],
    options: RowOptions,
    watermarks: Watermarks,
    scratch: str,
    warnings: list[str],
    several: bool,
) -> list[tuple[str, ExaminedTable, Remainder]]:
    """Examine each table, and find what is new in it. Among several, an empty one is no fault."""
    taken: list[tuple[str, ExaminedTable, Remainder]] = []
    for name, file in files:
        try:
            examined = examine(file, options, scratch, taken[0][1].shape if taken else None)
        except EmptyTableError:
            if several:
                continue
            raise
        warnings += examined.warnings
        remainder = watermarks.take(examined.table, examined.opening)
        taken.append((name, examined._replace(opening=()), remainder))
        if watermarks.limit_reached:
            break
    return taken


def _row_bytes(recipe: Triples, examined: ExaminedTable, framing: Framing) -> int:
    query = min(recipe.query_maxlen, 4 + examined.query_bytes / _BYTES_PER_TOKEN)
    passage = min(recipe.doc_maxlen, 4 + examined.passage_bytes / _BYTES_PER_TOKEN)
    tokens = query + examined.shape.nway * passage
    return round(tokens * token_dtype(framing.spec.vocab_size).itemsize)


@contextmanager
def _reading(path: str, paths: Sequence[str | None]) -> Iterator[None]:
    try:
        with hiding_secrets(*paths):
            yield
    except OSError as error:
        raise explain_fault(error.filename or path, error) from error


class TriplesEncoder:
    """Reads a span, tokenizes its good rows, and yields them in blocks."""

    def __init__(self, recipe: Triples, survey: Survey) -> None:
        self._sources: Sources = survey.for_workers
        self._texts = TextEncoder(self._sources.framing.spec, int(recipe.cache_size))
        if texts := self._sources.shape.texts:
            texts.use_scratch(survey.scratch)
        self._prefetcher = Prefetcher[tuple[SpanRows, int]]()
        self._followed: set[tuple[int, RowSpan]] = set()
        self._open: tuple[int, SpanReader] | None = None

    def prefetch(self, inputs: Sequence[Input]) -> None:
        places, tables = list(map(_place_of, inputs)), self._sources.tables
        self._followed = {
            place for place, after in itertools.pairwise(places) if place[0] == after[0]
        }
        self._prefetcher.expect(
            Fetch(
                (number, span),
                span.stop - span.start,
                partial(self._read, tables[number].reader(), span),
            )
            for number, span in places
            if tables[number].ranged
        )

    def __call__(self, item: Input) -> Iterator[Record | Rejection | Tally]:
        number, span = place = _place_of(item)
        table = self._sources.tables[number]
        paths = [file.stamp.path for file in (table.stored, *self._sources.text_files)]
        where = f"{item.source} {table.place_word}"
        with _reading(paths[0], paths):
            if not self._open or self._open[0] != number:
                self._open = number, table.reader()
            reader = self._open[1]
            rows, lines = self._prefetcher.result(place, partial(self._read, reader, span))
            if self._sources.writer_counts_lines or not rows.problems:
                rejections = [Rejection(where, reason, line) for line, reason in rows.problems]
            else:
                above = reader.lines_before(span)
                rejections = [
                    Rejection(f"{where} {above + line}", reason) for line, reason in rows.problems
                ]
            for path, stamp in zip(paths, item.files, strict=True):
                # A look after a file's last span in the shard vouches for all, and spares requests.
                if place not in self._followed or not is_url(path):
                    check_stamp(path, stamp)
        yield from rejections
        if rows.queries:
            yield from self._records(rows)
        yield Tally(rows.counts, lines)

    def _read(self, reader: SpanReader, span: RowSpan) -> tuple[SpanRows, int]:
        rows = SpanRows(self._sources.shape)
        return rows, reader.read(span, rows)

    def _records(self, rows: SpanRows) -> Iterator[Record]:
        framing, (nway, scored, _) = self._sources.framing, self._sources.shape
        queries = framing.queries(self._texts, rows.queries)
        passages = framing.passages(self._texts, rows.passages)
        rows.counts.update(
            truncated_queries=int(np.count_nonzero(queries.truncated)),
            truncated_passages=int(np.count_nonzero(passages.truncated)),
        )
        lost = np.column_stack([queries.truncated, passages.truncated.reshape(-1, nway)])
        arrays = interleave(queries, passages)
        if scored:
            arrays["scores"] = np.array(rows.scores, np.float32).reshape(-1, nway)
        size = self._sources.block_rows
        return _blocks(np.asarray(rows.numbers), arrays, lost.astype(np.uint32), size)


def _place_of(item: Input) -> tuple[int, RowSpan]:
    start, stop, rows, *number = item.payload
    return number[0] if number else 0, RowSpan(start, stop, rows)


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
