"""The options of `prep triples`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from shardprep.errors import OptionError
from shardprep.interface import LOCATION, Collator, Encoder, Facts, Input, Sample, Survey
from shardprep.interface.options import flag, parse_size, whole_number
from shardprep.interface.preview import Previewer
from shardprep.media.limits import LIMITS, USUAL, settle_limits
from shardprep.media.remarks import DOUBLY_ENCODED
from shardprep.media.tokenizer_recipe import TokenizerRecipe

if TYPE_CHECKING:
    from torch import Tensor

_LONGEST = 65535  # Lengths are stored as uint16.
_REMARKS = {
    "quoted": "look quoted as in CSV, and their quotes were kept as text.\n"
    "If a CSV writer made the file, pass --unquote with --overwrite.",
    "doubly_encoded": DOUBLY_ENCODED,
    "cut_passages": "had more passages than --nway, and only the first were kept.",
}


@dataclass(frozen=True, kw_only=True)
class Triples(TokenizerRecipe):
    name: ClassVar[str] = "triples"
    numbered: ClassVar[bool] = True
    incidental = (
        *LIMITS,
        *("tokenizer", "query_marker", "doc_marker", "doc_maxlen"),
        *("columns", "unquote", "encoding"),
    )

    tokenizer: str = "google-bert/bert-base-uncased"
    query_maxlen: int = 32
    doc_maxlen: int = 180
    query_marker: int | str | None = 1
    """An id, a token, or None for no marker."""
    doc_marker: int | str | None = 2
    nway: int | None = None
    """Passages in a row, the positive first. By default, as many as most rows have."""
    columns: str | Sequence[str] | None = None
    unquote: bool = False
    encoding: str | None = None
    max_line_length: int | str = USUAL.max_line_length
    max_json_depth: int = USUAL.max_json_depth
    queries: str | None = field(default=None, metadata=LOCATION)
    collection: str | None = field(default=None, metadata=LOCATION)
    cache_size: int | str = field(default="128MB", metadata=LOCATION)

    def __post_init__(self) -> None:
        settle_limits(self)
        for name in ("query_maxlen", "doc_maxlen"):
            self.settle(name, whole_number(flag(name), getattr(self, name), 1, _LONGEST))
        for name in ("query_marker", "doc_marker"):
            self.settle(name, _parse_marker(flag(name), getattr(self, name)))
        for name in ("tokenizer", "queries", "collection"):
            path = getattr(self, name)
            self.settle(name, path and os.path.expanduser(path))
        if self.nway is not None:
            self.settle("nway", whole_number("--nway", self.nway, 2))
        if self.columns is not None:
            names = self.columns.split(",") if isinstance(self.columns, str) else self.columns
            self.settle("columns", tuple(name.strip() for name in names))
        self.settle("cache_size", parse_size("--cache-size", self.cache_size, least=0))

    @property
    def blocks(self) -> bool:
        return True

    def scan(self, source: str, survey: Survey) -> Iterator[Input]:
        from shardprep.recipes.triples.encode import scan

        return scan(self, source, survey)

    def encoder(self, source: str, survey: Survey) -> Encoder:
        from shardprep.recipes.triples.encode import TriplesEncoder

        return TriplesEncoder(self, survey)

    def collator(self) -> Callable[..., Collator]:
        from shardprep.recipes.triples.collate import TriplesCollator

        return TriplesCollator

    def previewer(self, facts: Facts) -> Previewer:
        from shardprep.recipes.triples.preview import preview

        return partial(preview, self, facts)

    def libraries(self) -> dict[str, str]:
        from importlib.metadata import version

        return {"tokenizers": version("tokenizers")}

    def remarks(self, counts: Mapping[str, int]) -> list[str]:
        found = ((counts.get(name, 0), remark) for name, remark in _REMARKS.items())
        return [f"{count:,} of the rows {remark}" for count, remark in found if count]

    def preprocess(self, query: str, positive: str, negative: str, *more_negatives: str) -> Sample:
        """One row as a dataset with these options would give it."""
        from shardprep.recipes.triples.inference import sample_of

        return sample_of(self, query, [positive, negative, *more_negatives])

    def encode_queries(
        self, texts: str | Sequence[str], *, attend_to_mask_tokens: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The ids and attention mask of queries as training saw them, for inference."""
        from shardprep.recipes.triples.inference import encode_queries

        return encode_queries(self, texts, attend_to_mask_tokens)

    def encode_passages(self, texts: str | Sequence[str]) -> tuple[Tensor, Tensor]:
        """The same for passages, padded to the longest."""
        from shardprep.recipes.triples.inference import encode_passages

        return encode_passages(self, texts)


def _parse_marker(name: str, value: int | str | None) -> int | str | None:
    if value is None or str(value).lower() == "none":
        return None
    if value == "":
        raise OptionError(f"{name} must be an id, a token or none.")
    if isinstance(value, str) and not (value.isascii() and value.isdecimal()):
        return value
    return whole_number(name, int(value) if isinstance(value, str) else value, 0)
