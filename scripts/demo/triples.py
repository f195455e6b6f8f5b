"""Learn which passage answers a query, by late interaction as in ColBERT."""

import itertools
import random
from pathlib import Path

import torch
from torch import nn

import shardprep
from scripts.corpora.tokenizer import write_tokenizer
from scripts.demo.steps import show_prep, train

Padded = tuple[torch.Tensor, torch.Tensor]

TRIPLES = 512
# No passage names its animal, so matching equal words gains nothing: the pairs must be learned.
SOUNDS = {
    "bee": "buzz",
    "cat": "purr",
    "cow": "moo",
    "dog": "bark",
    "duck": "quack",
    "frog": "croak",
    "lion": "roar",
    "owl": "hoot",
}
QUERY = "How do {}s sound?"
PASSAGE = "We heard them {}ing {}."
PLACES = ["at night", "by the river", "far away", "in the rain", "all day", "near the old farm"]


class LateInteraction(nn.Module):
    """Each query token finds its closest passage token, and the score is the sum."""

    def __init__(self, vocabulary: int, width: int = 16) -> None:
        super().__init__()
        self.queries = nn.Embedding(vocabulary, width)
        self.passages = nn.Embedding(vocabulary, width)

    def forward(self, queries: Padded, passages: Padded) -> torch.Tensor:
        # The mask tokens that fill out a query count too, so its mask is not needed.
        (query_ids, _), (passage_ids, mask) = queries, passages
        asked = _in_context(self.queries(query_ids))
        offered = _in_context(self.passages(passage_ids) * mask[..., None])
        return (asked @ offered.mT).masked_fill(mask[:, None] == 0, -1).amax(2).sum(1)


def _in_context(tokens: torch.Tensor) -> torch.Tensor:
    """Stand in for BERT. Without it, a token that is never the closest would never learn."""
    return nn.functional.normalize(tokens + tokens.sum(1, keepdim=True), dim=2)


def write_corpus(folder: Path) -> Path:
    rng = random.Random(0)
    path = folder / "triples.tsv"
    with path.open("w") as file:
        for _ in range(TRIPLES):
            animals = rng.sample(list(SOUNDS), 2)
            passages = (
                PASSAGE.format(SOUNDS[animal], ", ".join(rng.sample(PLACES, rng.randint(1, 3))))
                for animal in animals
            )
            print(QUERY.format(animals[0]), *passages, sep="\t", file=file)
    return path


def run(folder: Path) -> None:
    shards, tokenizer = folder / "shards", folder / "tokenizer"
    texts = [QUERY, PASSAGE, ",", *PLACES, *itertools.chain(*SOUNDS.items())]
    model = LateInteraction(write_tokenizer(tokenizer, texts))
    options = "--tokenizer", tokenizer, "--query-maxlen", 12
    show_prep("triples", write_corpus(folder), *options, "-o", shards)
    loader = shardprep.loader(shards, batch_size=32, shuffle=True, accumsteps=2)

    def loss_of(batch: list[tuple[Padded, Padded]]) -> torch.Tensor:
        # A sub-batch holds its positives, then its negatives.
        scores = torch.cat([model(queries, passages).view(2, -1).T for queries, passages in batch])
        return nn.functional.cross_entropy(scores, torch.zeros(len(scores), dtype=torch.int64))

    train(model, loader, loss_of, epochs=6, learning_rate=0.05)
