"""What the benchmarks need to know of a recipe."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import shardprep
from scripts.commands import prep
from scripts.peers.batches import as_tensors
from scripts.peers.records import Record

Encoder = Callable[[Sequence[int]], list[bytes]]


@dataclass
class Workload(ABC):
    folder: Path
    inputs: int
    normalize: bool = True

    recipe: ClassVar[str]
    input_name: ClassVar[str]
    default_inputs: ClassVar[int]
    peer_inputs: ClassVar[int]
    """How many the peers prepare. They remember nothing, so these cost what the rest would."""
    fewest_inputs: ClassVar[int]
    read_share: ClassVar[float] = 1
    """The share of the inputs in the dataset that is read."""
    inputs_at_once: ClassVar[int] = 1
    exact_options: ClassVar[tuple[str, ...]] = ()
    """With these, `prep` gives the very samples of `encoder(exact=True)`."""
    batch_size: ClassVar[int]
    step_seconds: ClassVar[float]
    """An assumed time for an accelerator to train `model` on a batch."""
    model: ClassVar[str]
    reading_target: ClassVar[float]
    preparing_target: ClassVar[float] = 2

    @property
    def source(self) -> Path:
        return self.folder / "source"

    @property
    def dataset(self) -> Path:
        return self.folder / "shardprep"

    @cached_property
    def facts(self) -> Mapping[str, Any]:
        return dict(shardprep.open(self.dataset).manifest.facts)

    def command(self, out: Path, inputs: int, *options: object) -> list[str]:
        """`prep`, on the first `inputs` inputs."""
        limit = ("--limit", inputs) if inputs < self.inputs else ()
        # A rejected input would be counted as prepared.
        return prep(self.recipe, self.source, "--on-error", "fail", "-o", out, *limit, *options)

    def loader_options(self) -> dict[str, Any]:
        return {}

    def forms(self) -> dict[str, "Workload"]:
        """The kinds of batch that are timed, by name."""
        return {self.recipe: self}

    def deliver(self, collated: Any) -> Any:
        """The last step of a peer's batch, in the training process."""
        return as_tensors(collated)

    @abstractmethod
    def write_corpus(self) -> str:
        """Write `source`, and say what it is."""

    @abstractmethod
    def decoder(self) -> Callable[[Sequence[int]], object]:
        """Only decodes the inputs with the given numbers."""

    @abstractmethod
    def encoder(self, exact: bool = False) -> Encoder:
        """Makes records of the inputs with the given numbers, the usual way."""

    @abstractmethod
    def stored_records(self, dataset: Path) -> Iterator[bytes]:
        """The samples that `prep` wrote, in order."""

    @abstractmethod
    def collate(self, records: Sequence[Record]) -> Any:
        """With `deliver`, makes the batch that shardprep's loader would."""

    @abstractmethod
    def without_padding(self, batch: Any) -> Mapping[str, Sequence[Any]]:
        """For each key, the value of each sample. Wrong padding raises ValueError."""
