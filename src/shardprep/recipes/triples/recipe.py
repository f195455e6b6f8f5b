"""The options of `prep triples`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from shardprep.errors import OptionError
from shardprep.interface import Collator, Encoder, Facts, Input, Sample, Survey
from shardprep.interface.options import between, option, parse_size, user_path, whole_number
from shardprep.interface.preview import Previewer
from shardprep.interface.recipe import Statistic, Totals
from shardprep.recipes.base import DOUBLY_ENCODED, TableRecipe, TokenizerRecipe, tokenizer_option

if TYPE_CHECKING:
    from torch import Tensor

_LONGEST = 65535  # Lengths are stored as uint16.
_LENGTH = "In tokens, the special ones included."
_REMARKS = {
    "quoted": "look quoted as in CSV, and their quotes were kept as text.\n"
    "If a CSV writer made the file, pass --unquote with --overwrite.",
    "doubly_encoded": DOUBLY_ENCODED,
    "cut_passages": "had more passages than --nway, and only the first were kept.",
}


def _parse_marker(name: str, value: int | str | None) -> int | str | None:
    if value is None or str(value).lower() == "none":
        return None
    if value == "":
        raise OptionError(f"{name} must be an id, a token or none.")
    if isinstance(value, str) and not (value.isascii() and value.isdecimal()):
        return value
    return whole_number(name, int(value) if isinstance(value, str) else value, 0)


def _marker_option(default: int) -> Any:
    text = "Follows the tokenizer's first special token."
    return option(default, _parse_marker, help=text, affects="bytes", metavar="ID|TOKEN|none")


def _texts_option(text: str) -> Any:
    return option(None, user_path, help=text, affects="nothing", metavar="FILE", group="Source")


def _column_names(name: str, value: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(each.strip() for each in (value.split(",") if isinstance(value, str) else value))


@dataclass(frozen=True, kw_only=True)
class Triples(TokenizerRecipe, TableRecipe):
    """Tokenize queries and passages for ColBERT."""

    name: ClassVar[str] = "triples"
    numbered: ClassVar[bool] = True
    source_help = "Rows of query, positive and negative: TSV, CSV, JSONL or Parquet."

    tokenizer: str = tokenizer_option("google-bert/bert-base-uncased")
    query_maxlen: int = option(32, between(1, _LONGEST), help=_LENGTH)
    doc_maxlen: int = option(180, between(1, _LONGEST), help=_LENGTH, affects="bytes")
    query_marker: int | str | None = _marker_option(1)
    doc_marker: int | str | None = _marker_option(2)
    nway: int | None = option(
        None, between(2), help="Passages to keep of a row.", unset="as most have"
    )
    queries: str | None = _texts_option("The queries' texts, if the rows hold ids.")
    collection: str | None = _texts_option("The passages' texts, if the rows hold ids.")
    columns: str | Sequence[str] | None = option(
        None,
        _column_names,
        help="The names of the columns.",
        affects="bytes",
        metavar="QUERY,POSITIVE,NEGATIVE",
        group="Source",
    )
    unquote: bool = option(
        False, help="Undo CSV quoting in TSV fields.", affects="bytes", group="Source"
    )
    cache_size: int | str = option(
        "128MB",
        partial(parse_size, least=0),
        help="For the ids of repeated texts and words, per worker.",
        affects="nothing",
        metavar="SIZE",
        group="Limits",
    )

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

    @classmethod
    def statistics(cls, totals: Totals) -> list[Statistic]:
        nway = totals.facts.get("nway")
        passages = nway if isinstance(nway, int) and nway > 0 else 1  # Nothing has checked it.
        return [Statistic("truncated", None, totals.truncated({"passages": passages}))]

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
