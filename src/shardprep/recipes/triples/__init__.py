"""`prep triples`: queries with their positive and negative passages, tokenized for ColBERT."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from shardprep.interface import Collator, Encoder, Facts, Input, Sample, Survey
from shardprep.interface.collator import InferenceSample
from shardprep.interface.preview import Panel, Previewer, StoredSample, Text, Tokens
from shardprep.interface.recipe import Statistic, Totals
from shardprep.recipes.base import DOUBLY_ENCODED
from shardprep.recipes.triples.options import TriplesOptions

if TYPE_CHECKING:
    from torch import Tensor

_REMARKS = {
    "quoted": "look quoted as in CSV, and their quotes were kept as text.\n"
    "If a CSV writer made the file, pass --unquote with --overwrite.",
    "doubly_encoded": DOUBLY_ENCODED,
    "cut_passages": "had more passages than --nway, and only the first were kept.",
}


@dataclass(frozen=True, kw_only=True)
class Triples(TriplesOptions):
    """Tokenize queries and passages for ColBERT."""

    name: ClassVar[str] = "triples"
    numbered: ClassVar[bool] = True
    source_help = (
        "Rows of query, positive and negative in TSV, CSV, JSON or Parquet: a file, or a folder, "
        "pattern or archive of them."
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
        return partial(_panels, self.query_maxlen, facts)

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
        """Return one row as a dataset with these options would give it."""
        from shardprep.recipes.triples.collate import unpack_sample
        from shardprep.recipes.triples.encode import frame_texts, interleave

        queries, _ = frame_texts(self, query, are_queries=True)
        passages, _ = frame_texts(self, [positive, negative, *more_negatives], are_queries=False)
        return InferenceSample(unpack_sample(interleave(queries, passages), 0))

    def encode_queries(
        self, texts: str | Sequence[str], *, attend_to_mask_tokens: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return the ids and the attention mask of queries as training saw them, for inference."""
        from shardprep.recipes.triples.collate import pad_texts
        from shardprep.recipes.triples.encode import frame_texts

        (tokens, lengths, _), facts = frame_texts(self, texts, are_queries=True)
        ids, mask = pad_texts(tokens, lengths, self.query_maxlen, facts["query_filler_id"])
        return ids, mask.fill_(1) if attend_to_mask_tokens else mask

    def encode_passages(self, texts: str | Sequence[str]) -> tuple[Tensor, Tensor]:
        """Return the ids and the attention mask of passages, padded to the longest."""
        from shardprep.recipes.triples.collate import pad_texts
        from shardprep.recipes.triples.encode import frame_texts

        (tokens, lengths, _), facts = frame_texts(self, texts, are_queries=False)
        return pad_texts(tokens, lengths, int(lengths.max()), facts["pad_id"])


def _panels(query_maxlen: int, facts: Facts, sample: StoredSample) -> Iterator[Panel]:
    """Show a row's query and passages as their tokens."""
    import numpy as np

    block, slot = sample.members, sample.slot
    start, lengths = int(block["lengths"][:slot].sum()), block["lengths"][slot].tolist()
    negatives = [f"negative {number + 1}" for number in range(facts["nway"] - 1)]
    names = ["query", "positive", *(negatives if len(negatives) > 1 else ["negative"])]
    special = {facts[f"{role}_id"] for role in ("query_marker", "doc_marker", "query_filler")}
    for name, length, lost in zip(names, lengths, sample.columns["truncated"], strict=True):
        ids, start = block["tokens"][start : start + length], start + length
        if name == "query":
            filler = facts["query_filler_id"]
            ids = np.pad(ids, (0, query_maxlen - length), constant_values=filler)
        cut_at = length - len(facts["suffix_ids"])
        yield Tokens(name, ids, truncated=lost, cut_at=cut_at, special=special - {None})
    if "scores" in block:
        yield Text("scores", ", ".join(f"{score:g}" for score in block["scores"][slot]))
