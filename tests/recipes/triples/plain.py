"""ColBERT's batches made the slow, plain way, with transformers."""

import functools
import random

import torch
from transformers import AutoTokenizer

BERT = "google-bert/bert-base-uncased"
WORDS = """the Café of naïve 北京 rivers, don't [PAD] [MASK] 3.14 한국어 "a x""".split()  # noqa: SIM905


def make_rows(count, nway=2, seed=0):
    generator = random.Random(seed)

    def text(most):
        return " ".join(generator.choices(WORDS, k=generator.randint(1, most)))

    return [[text(24), *(text(130) for _ in range(nway))] for _ in range(count)]


def write_rows(path, rows):
    path.write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")
    return path


@functools.cache
def tokenizer_of(name):
    return AutoTokenizer.from_pretrained(name)


def tokenize(texts, marker, longest, padding, name=BERT):
    tokenizer = tokenizer_of(name)
    encoded = tokenizer(
        list(texts), padding=padding, truncation=True, max_length=longest - 1, return_tensors="pt"
    )

    def with_second(values, second):
        return torch.cat([values[:, :1], torch.full_like(values[:, :1], second), values[:, 1:]], 1)

    return with_second(encoded["input_ids"], marker), with_second(encoded["attention_mask"], 1)


def queries(texts, longest=32, name=BERT, marker=1):
    ids, mask = tokenize(texts, marker, longest, "max_length", name)
    tokenizer = tokenizer_of(name)
    return ids.masked_fill(ids == tokenizer.pad_token_id, tokenizer.mask_token_id), mask


def passages(texts, longest=180, name=BERT, marker=2):
    return tokenize(texts, marker, longest, "longest", name)


def colbert_batch(rows, sub_batch):
    query_texts, positives, negatives = zip(*rows, strict=True)
    query, passage = queries(query_texts), passages(positives + negatives)
    order = passage[1].sum(1).view(2, -1).amax(0).argsort(stable=True)
    return [
        (
            tuple(values[part.repeat(2)] for values in query),
            tuple(values[torch.cat([part, part + len(rows)])] for values in passage),
        )
        for part in order.split(sub_batch)
    ]
