"""Writing triples: the scan cuts tables into spans, and a worker turns a span into token ids.

The same code tokenizes texts in memory, so that inference sees what training saw.
"""

import itertools
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardprep.codecs.text.encoder import TextEncoder
from shardprep.codecs.text.ragged import gather_ragged
from shardprep.codecs.text.tokenizer import TokenizerSpec, tokenizer_assets
from shardprep.errors import BadInputError, OptionError
from shardprep.fields.tokens import token_dtype
from shardprep.interface import Facts, Input, Record, Rejection, Survey, Tally
from shardprep.interface.records import note_source_version, reads_as_released
from shardprep.recipes.triples.options import TriplesOptions
from shardprep.recipes.triples.roles import RowOptions
from shardprep.recipes.triples.rows import ExaminedTable, RowShape, SpanRows
from shardprep.recipes.triples.tables import may_be_several, take_one, take_several
from shardprep.sources.stamps import check_stamp, explain_fault
from shardprep.sources.tables.spans import RowSpan, SpanReader, SpanTable, cut_spans
from shardprep.sources.tables.watermark import Watermarks
from shardprep.storage.prefetch import Fetch, Prefetcher
from shardprep.storage.urls import base_name, hide_secrets, hiding_secrets, is_url

# Large enough that tar's headers are a few per cent, small enough that one sample is cheap to get.
_BLOCK_BYTES = 48_000
_BLOCKS_IN_A_SPAN = 8
_BYTES_PER_TOKEN = 4.4
_SPARE_TOKEN = re.compile(r"[\[<]\|?(unused|extra_id|reserved).*[\]>]|\[[QD]\] ?", re.IGNORECASE)
_INFERENCE_CACHE_BYTES = 16_000_000
_ONE_AT_A_TIME = threading.Lock()  # Servers call from many threads, and an encoder has state.


class _ForWorkers(NamedTuple):
    """This is what the scan hands to the workers."""

    framing: "Framing"
    shape: RowShape
    tables: list[SpanTable]
    block_rows: int
    writer_counts_lines: bool


def scan(recipe: TriplesOptions, source: str, survey: Survey) -> Iterator[Input]:
    """Yield an input for each span of about a thousand rows that no earlier job took.

    Its payload is the span, followed by the table's number if the source may have several.
    """
    note_source_version(survey)
    framing, options = _make_framing(recipe), RowOptions.of(recipe, reads_as_released(survey))
    given = source, recipe.queries, recipe.collection
    with _reading(source, given):
        several = may_be_several(source, options)
        watermarks = Watermarks(survey, several)
        take = take_several if several else take_one
        taken, warnings = take(recipe, source, options, watermarks, survey)
    survey.warnings += framing.warnings + [hide_secrets(each, given) for each in warnings]
    shape, tables = taken[0].examined.shape, [each.examined.table for each in taken]
    row_bytes = _row_bytes(recipe, taken[0].examined, framing)
    block_rows = max(1, _BLOCK_BYTES // row_bytes)
    span_rows = block_rows * _BLOCKS_IN_A_SPAN
    if survey.shard_size:
        span_rows = max(1, min(span_rows, survey.shard_size // row_bytes // 4))
    survey.facts.update(framing.facts, nway=shape.nway, scores=shape.scored)
    if shape.labels:
        survey.facts["labels"] = shape.labels
        if shape.nway > 1:
            survey.warnings.append(
                "the rows have a label, for which ColBERT's batches have no place.\n"
                'To get it, read them with layout="flat".'
            )
    survey.assets.update(tokenizer_assets(framing.spec))
    survey.for_workers = _ForWorkers(
        framing, shape, tables, block_rows, watermarks.writer_counts_lines
    )
    survey.sequential, survey.rows = any(table.streamed for table in tables), 0
    text_stamps = [file.stamp._replace(path=base_name(file.name)) for file in shape.text_files]
    for number, (name, examined, (start, stop, most)) in enumerate(taken):
        stamps = examined.table.stored.stamp._replace(path=name), *text_stamps
        for span in cut_spans(start, stop, span_rows, examined.table.row_size, most):
            survey.rows += span.rows
            key = f"{number}:{span.start}" if several else str(span.start)
            payload = (*span, number) if several else span
            yield Input(key, name, span.rows * row_bytes, stamps, payload)


def _row_bytes(recipe: TriplesOptions, examined: ExaminedTable, framing: "Framing") -> int:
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

    def __init__(self, recipe: TriplesOptions, survey: Survey) -> None:
        self._scanned: _ForWorkers = survey.for_workers
        self._texts = TextEncoder(self._scanned.framing.spec, int(recipe.cache_size))
        if texts := self._scanned.shape.texts:
            texts.use_scratch(survey.scratch)
        self._prefetcher = Prefetcher[tuple[SpanRows, int]]()
        self._followed: set[tuple[int, RowSpan]] = set()
        self._open: tuple[int, SpanReader] | None = None

    def prefetch(self, inputs: Sequence[Input]) -> None:
        places, tables = list(map(_place_of, inputs)), self._scanned.tables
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
        table = self._scanned.tables[number]
        paths = [file.stamp.path for file in (table.stored, *self._scanned.shape.text_files)]
        where = f"{item.source} {table.place_word}"
        with _reading(paths[0], paths):
            if not self._open or self._open[0] != number:
                self._open = number, table.reader()
            reader = self._open[1]
            rows, lines = self._prefetcher.result(place, partial(self._read, reader, span))
            if self._scanned.writer_counts_lines or not rows.problems:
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
        rows = SpanRows(self._scanned.shape)
        return rows, reader.read(span, rows)

    def _records(self, rows: SpanRows) -> Iterator[Record]:
        framing, shape = self._scanned.framing, self._scanned.shape
        nway = shape.nway
        queries = framing.queries(self._texts, rows.queries)
        passages = framing.passages(self._texts, rows.passages)
        rows.counts.update(
            truncated_queries=int(np.count_nonzero(queries.truncated)),
            truncated_passages=int(np.count_nonzero(passages.truncated)),
        )
        lost = np.column_stack([queries.truncated, passages.truncated.reshape(-1, nway)])
        arrays = interleave(queries, passages)
        if not shape.released:
            rows.counts.update(framing.count_unknown(arrays))
        if shape.labels:
            arrays["label"] = label_array(rows.labels, len(rows.queries))
        if shape.scored:
            arrays["scores"] = np.array(rows.scores, np.float32).reshape(-1, nway)
        size = self._scanned.block_rows
        return _blocks(np.asarray(rows.numbers), arrays, lost.astype(np.uint32), size)


def _place_of(item: Input) -> tuple[int, RowSpan]:
    start, stop, rows, *number = item.payload
    return number[0] if number else 0, RowSpan(start, stop, rows)


def interleave(queries: "Framed", passages: "Framed") -> dict[str, NDArray[Any]]:
    """Make a block's arrays, in which each query is followed by its passages."""
    lengths = np.column_stack([queries.lengths, passages.lengths.reshape(len(queries.lengths), -1)])
    sizes = np.stack([queries.lengths, lengths[:, 1:].sum(1)])
    starts = np.cumsum(sizes).reshape(sizes.shape) - sizes
    both = np.concatenate([queries.tokens, passages.tokens])
    tokens = gather_ragged(both, starts.T.ravel(), sizes.T.ravel())
    return {"tokens": tokens, "lengths": lengths.astype(np.uint16)}


def label_array(numbers: ArrayLike, rows: int) -> NDArray[np.float32]:
    """Give each row's label: one number, or several along a second axis."""
    labels = np.array(numbers, np.float32).reshape(rows, -1)
    return labels[:, 0] if labels.shape[1] == 1 else labels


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


# The special tokens around a text


class _Frame(NamedTuple):
    """These special tokens stand around a text's word pieces."""

    head: tuple[int, ...]
    tail: tuple[int, ...]
    room: int  # For word pieces.


class Framed(NamedTuple):
    """These are tokenized texts, each within its special tokens."""

    tokens: NDArray[Any]  # The texts end to end.
    lengths: NDArray[np.int64]
    truncated: NDArray[np.int64]  # How many word pieces each text lost.


@dataclass(frozen=True)
class Framing:
    """Tokenizes queries and passages as ColBERT does. It can be pickled."""

    spec: TokenizerSpec
    query: _Frame
    passage: _Frame
    facts: dict[str, Any]
    warnings: list[str]

    def queries(self, encoder: TextEncoder, texts: Sequence[bytes]) -> Framed:
        pieces, counts = encoder.encode(texts, self.query.room)
        if self.spec.pad_id is not None:
            # ColBERT finds a query's padding by id, so a literal padding token becomes filler too.
            pieces = np.where(pieces == self.spec.pad_id, self.facts["query_filler_id"], pieces)
        return _framed(self.query, pieces, counts)

    def passages(self, encoder: TextEncoder, texts: Sequence[bytes]) -> Framed:
        return _framed(self.passage, *encoder.encode(texts, self.passage.room))

    def count_unknown(self, block: dict[str, NDArray[Any]]) -> dict[str, int]:
        """Count the texts' own tokens, the unknown ones, and the texts that are mostly those."""
        tokens, lengths, unknown = block["tokens"], block["lengths"], self.spec.unk_id
        frames = [self.query, *[self.passage] * (lengths.shape[1] - 1)]
        special = [frame.head + frame.tail for frame in frames]
        if unknown is None or unknown in (*special[0], *special[1], self.facts["query_filler_id"]):
            return {}
        pieces = (lengths - np.array(list(map(len, special)))).ravel()
        places = np.flatnonzero(tokens == unknown)
        texts = lengths.ravel().cumsum(dtype=np.int64).searchsorted(places, "right")
        return {
            "text_tokens": int(pieces.sum()),
            "unknown_tokens": len(places),
            "unknown_texts": int(np.sum(2 * np.bincount(texts, minlength=len(pieces)) > pieces)),
        }


def _framed(frame: _Frame, pieces: NDArray[Any], counts: NDArray[np.int64]) -> Framed:
    kept = np.minimum(counts, frame.room)
    head, tail = len(frame.head), len(frame.tail)
    values = np.concatenate([np.array(frame.head + frame.tail, pieces.dtype), pieces])
    starts, lengths = np.empty((2, len(kept), 3), np.int64)
    starts[:], lengths[:] = (0, 0, head), (head, 0, tail)
    starts[:, 1], lengths[:, 1] = head + tail + np.cumsum(kept) - kept, kept
    tokens = gather_ragged(values, starts.ravel(), lengths.ravel())
    return Framed(tokens, head + kept + tail, counts - kept)


def _make_framing(recipe: TriplesOptions) -> Framing:
    spec = recipe.tokenizer_spec()
    warnings: list[str] = []
    query_marker = _marker_id(spec, "--query-marker", recipe.query_marker, warnings)
    doc_marker = _marker_id(spec, "--doc-marker", recipe.doc_marker, warnings)
    pad_id = spec.padding_id
    if spec.mask_id is None:
        warnings.append(f"{recipe.tokenizer} has no mask token, so id {pad_id} fills out queries.")
    facts = {
        "tokenizer_fingerprint": spec.fingerprint,
        "vocab_size": spec.vocab_size,
        "prefix_ids": spec.prefix,
        "suffix_ids": spec.suffix,
        "query_marker_id": query_marker,
        "doc_marker_id": doc_marker,
        "pad_id": pad_id,
        "query_filler_id": pad_id if spec.mask_id is None else spec.mask_id,
    }
    query = _frame(spec, query_marker, "--query-maxlen", recipe.query_maxlen)
    passage = _frame(spec, doc_marker, "--doc-maxlen", recipe.doc_maxlen)
    return Framing(spec, query, passage, facts, warnings)


def _frame(spec: TokenizerSpec, marker: int | None, option: str, longest: int) -> _Frame:
    head = (*spec.prefix, *([] if marker is None else [marker]))
    special = len(head) + len(spec.suffix)
    if longest <= special:
        raise OptionError(f"{option} {longest} leaves no room beside the {special} special tokens.")
    return _Frame(head, spec.suffix, longest - special)


def _marker_id(
    spec: TokenizerSpec, option: str, marker: int | str | None, warnings: list[str]
) -> int | None:
    if marker is None:
        return None
    if isinstance(marker, str):
        if (found := spec.token_to_id(marker)) is None:
            raise OptionError(f"{option} {marker} is not a token of the tokenizer.")
        return found
    token = spec.id_to_token(marker) if marker < spec.vocab_size else None
    if token is None:
        raise OptionError(
            f"{option} {marker} is not among the tokenizer's {spec.vocab_size:,} ids."
        )
    if not _SPARE_TOKEN.fullmatch(token):
        warnings.append(
            f"{option} {marker} is {token!r} in this tokenizer, which is not a spare token.\n"
            f"Give {option} a token by name, or none."
        )
    return marker


# Texts in memory


def frame_texts(
    recipe: TriplesOptions, texts: str | Sequence[str], *, are_queries: bool
) -> tuple[Framed, Facts]:
    """Tokenize queries or passages, and give the tokenizer's facts. Any thread may call this."""
    with _ONE_AT_A_TIME:
        framing, encoder = _load(recipe)
        frame = framing.queries if are_queries else framing.passages
        return frame(encoder, _utf8(texts)), framing.facts


@lru_cache(maxsize=4)
def _load(recipe: TriplesOptions) -> tuple[Framing, TextEncoder]:
    framing = _make_framing(recipe)
    return framing, TextEncoder(framing.spec, _INFERENCE_CACHE_BYTES)


def _utf8(texts: str | Sequence[str]) -> list[bytes]:
    listed = [texts] if isinstance(texts, str) else list(texts)
    if not listed or not all(isinstance(text, str) for text in listed):
        raise OptionError("give a string, or a list of at least one.")
    try:
        return [text.encode() for text in listed]
    except UnicodeEncodeError as error:
        raise BadInputError(f"a text is not valid Unicode: {error.reason}") from None
