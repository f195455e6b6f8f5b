"""ColBERT's batches straight from TSV lines, with transformers' fast tokenizer."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import torch
from transformers import AutoTokenizer, PreTrainedTokenizerBase

Padded = tuple[torch.Tensor, torch.Tensor]
Batch = list[tuple[Padded, Padded]]

TOKENIZER = "google-bert/bert-base-uncased"
QUERY_MAXLEN, DOC_MAXLEN = 32, 180
_QUERY_MARKER, _DOC_MARKER = 1, 2


def load_tokenizer() -> PreTrainedTokenizerBase:
    # Idle threads spin, which would be charged to the baseline.
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    return AutoTokenizer.from_pretrained(TOKENIZER, use_fast=True)


def online_batches(
    tokenizer: PreTrainedTokenizerBase, path: Path, rows: int, batch_size: int, accumsteps: int
) -> Iterator[Batch]:
    """The whole batches in the first `rows` lines."""
    with path.open(encoding="utf-8") as file:
        for _ in range(rows // batch_size):
            fields = [line.strip().split("\t") for line in itertools.islice(file, batch_size)]
            queries, positives, negatives = zip(*fields, strict=True)
            yield _arrange(
                _queries(tokenizer, queries),
                _marked(tokenizer, positives + negatives, _DOC_MARKER, DOC_MAXLEN, "longest"),
                accumsteps,
            )


def _queries(tokenizer: PreTrainedTokenizerBase, texts: tuple[str, ...]) -> Padded:
    ids, mask = _marked(tokenizer, texts, _QUERY_MARKER, QUERY_MAXLEN, "max_length")
    return ids.masked_fill_(ids == tokenizer.pad_token_id, tokenizer.mask_token_id), mask


def _marked(
    tokenizer: PreTrainedTokenizerBase,
    texts: tuple[str, ...],
    marker: int,
    maxlen: int,
    padding: str,
) -> Padded:
    # The full stop is one token, which keeps a place for the marker.
    encoded = tokenizer(
        [f". {text}" for text in texts],
        padding=padding,
        truncation=True,
        max_length=maxlen,
        return_token_type_ids=False,
        return_tensors="np",  # Quicker than "pt".
    )
    encoded["input_ids"][:, 1] = marker
    return torch.from_numpy(encoded["input_ids"]), torch.from_numpy(encoded["attention_mask"])


def _arrange(queries: Padded, passages: Padded, accumsteps: int) -> Batch:
    """Sub-batches of triples in order of their longer passage, with positives before negatives."""
    size = len(queries[0])
    order = passages[1].sum(1).view(2, size).amax(0).argsort(stable=True)
    batch = []
    for triples in order.chunk(accumsteps):
        twice, both = triples.repeat(2), torch.cat([triples, triples + size])
        batch.append(
            ((queries[0][twice], queries[1][twice]), (passages[0][both], passages[1][both]))
        )
    return batch
