"""A row's query and passages, as their tokens."""

from collections.abc import Iterator

import numpy as np

from shardprep.interface import Facts
from shardprep.interface.preview import Panel, StoredSample, Text, Tokens
from shardprep.recipes.triples.recipe import Triples


def preview(recipe: Triples, facts: Facts, sample: StoredSample) -> Iterator[Panel]:
    block, slot = sample.members, sample.slot
    start, lengths = int(block["lengths"][:slot].sum()), block["lengths"][slot].tolist()
    negatives = [f"negative {number + 1}" for number in range(facts["nway"] - 1)]
    names = ["query", "positive", *(negatives if len(negatives) > 1 else ["negative"])]
    special = {facts[f"{role}_id"] for role in ("query_marker", "doc_marker", "query_filler")}
    for name, length, lost in zip(names, lengths, sample.columns["truncated"], strict=True):
        ids, start = block["tokens"][start : start + length], start + length
        if name == "query":
            filler = facts["query_filler_id"]
            ids = np.pad(ids, (0, recipe.query_maxlen - length), constant_values=filler)
        cut_at = length - len(facts["suffix_ids"])
        yield Tokens(name, ids, truncated=lost, cut_at=cut_at, special=special - {None})
    if "scores" in block:
        yield Text("scores", ", ".join(f"{score:g}" for score in block["scores"][slot]))
