"""A speech dataset with the interface that ESPnet expects of its own."""

import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import torch.utils.data

from shardprep.api import reading
from shardprep.errors import OptionError
from shardprep.storage import Location, redact

Utterance = tuple[str, dict[str, Any]]


class ESPnetDataset(torch.utils.data.Dataset[Utterance]):
    """Gives `(id, dict)` by id or position, and ids when iterated.

    `preprocess` is ESPnet's name for `transform`. Other options are those of `shardprep.open`.
    """

    def __init__(self, path: Location, preprocess: Any = None, **options: Any) -> None:
        given = {**options, "transform": preprocess} if preprocess else options
        self.dataset = reading.open(path, **given)
        if (kind := self.dataset.recipe.name) != "speech":
            raise OptionError(f"{redact(os.fspath(path))} is a {kind} dataset, not a speech one.")
        if espnet := sys.modules.get("espnet2.train.dataset"):  # Its type checks ask for this.
            espnet.AbsDataset.register(type(self))

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[str]:
        return self.dataset.ids()

    def __getitem__(self, key: int | str) -> Utterance:
        sample = self.dataset[key]
        return sample.pop("__id__"), sample

    def names(self) -> tuple[str, ...]:
        return self.dataset.names()

    def has_name(self, name: str) -> bool:
        return self.dataset.has_name(name)

    def collate(self, utterances: Sequence[Utterance]) -> tuple[list[str], dict[str, Any]]:
        """Return the ids and the batch, as ESPnet's own collate function returns them."""
        ids, samples = zip(*utterances, strict=True)
        return list(ids), self.dataset.collate(samples)
