"""`prep triples`: queries with their positive and negative passages, tokenized for ColBERT."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar, cast

from shardprep.errors import OptionError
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
    "dropped_labels": "have a label or a score that was not kept. It is not a number, its negative "
    "was cut, or most of the first rows have none.",
}
_UNKNOWN_SHARE = 0.01  # Of all tokens. A few rare characters are no cause for a warning.


@dataclass(frozen=True, kw_only=True)
class Triples(TriplesOptions):
    """Tokenize queries and passages for ColBERT."""

    name: ClassVar[str] = "triples"
    numbered: ClassVar[bool] = True
    source_help = (
        "Triples or pairs in TSV, CSV, JSON or Parquet: a file, or a folder, pattern or archive of "
        "them. Or a Hugging Face or BEIR folder."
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
        remarks = [f"{count:,} of the rows {remark}" for count, remark in found if count]
        share = counts.get("unknown_tokens", 0) / max(counts.get("text_tokens", 0), 1)
        if (texts := counts.get("unknown_texts", 0)) or share >= _UNKNOWN_SHARE:
            remarks.append(
                f"{100 * share:.3g}% of the tokens are the unknown token, such as [UNK], and "
                f"{texts:,} of the texts are mostly that.\n"
                "If the tokenizer lacks their language, pass another --tokenizer with --overwrite."
            )
        return remarks

    def report(self, counts: Mapping[str, int]) -> list[str]:
        left = counts.get("not_relevant")
        return [f"Left out {left:,} of the judgements, whose score is 0 or less."] if left else []

    @classmethod
    def statistics(cls, totals: Totals) -> list[Statistic]:
        nway = totals.facts.get("nway")
        passages = nway if isinstance(nway, int) and nway > 0 else 1  # Nothing has checked it.
        return [Statistic("truncated", None, totals.truncated({"passages": passages}))]

    def preprocess(
        self,
        query: str,
        positive: str,
        negative: str | None = None,
        *more_negatives: str,
        label: float | Sequence[float] | None = None,
    ) -> Sample:
        """Return one row as a dataset with these options would give it."""
        from shardprep.recipes.triples.collate import unpack_sample
        from shardprep.recipes.triples.encode import frame_texts, interleave, label_array

        negatives = [] if negative is None and not more_negatives else [negative, *more_negatives]
        texts = cast("list[str]", [positive, *negatives])  # frame_texts refuses anything else.
        queries, _ = frame_texts(self, query, are_queries=True)
        passages, _ = frame_texts(self, texts, are_queries=False)
        block = interleave(queries, passages)
        if label is not None:
            try:
                block["label"] = label_array(label, 1)
            except (TypeError, ValueError):
                raise OptionError(f"label must be a number or several, not {label!r}.") from None
        return InferenceSample(unpack_sample(block, 0))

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
    names = ["query", "positive", *(["negative"] if len(negatives) == 1 else negatives)]
    special = {facts[f"{role}_id"] for role in ("query_marker", "doc_marker", "query_filler")}
    for name, length, lost in zip(names, lengths, sample.columns["truncated"], strict=True):
        ids, start = block["tokens"][start : start + length], start + length
        if name == "query":
            filler = facts["query_filler_id"]
            ids = np.pad(ids, (0, query_maxlen - length), constant_values=filler)
        cut_at = length - len(facts["suffix_ids"])
        yield Tokens(name, ids, truncated=lost, cut_at=cut_at, special=special - {None})
    for name in ("scores", "label"):
        if name in block:
            yield Text(name, ", ".join(f"{number:g}" for number in np.ravel(block[name][slot])))
