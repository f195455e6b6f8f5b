"""Making ColBERT's batches from blocks of token ids."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray

from shardprep.errors import OptionError
from shardprep.fields.tokens import Padded, TokenTexts
from shardprep.interface import Collator, Facts, Members, Sample
from shardprep.interface.collator import blames_data, require
from shardprep.interface.options import one_of, whole_number
from shardprep.recipes.triples.options import TriplesOptions

Layout = Literal["colbert", "colbertv2", "flat"]
Numbers = NDArray[np.int64]


class TriplesCollator(Collator):
    """Queries are filled out with mask tokens, and a batch's passages padded to one width.

    Args:
        layout: "colbert", the default for two passages a row; "colbertv2", the default for more;
            or "flat", a dict, which is the only one for pairs and the only one with labels.
        accumsteps: The sub-batches that a ColBERT batch is cut into.
        attend_to_mask_tokens: Make the queries' attention masks all ones.
    """

    def __init__(
        self,
        recipe: TriplesOptions,
        facts: Facts,
        *,
        layout: Layout | None = None,
        accumsteps: int = 1,
        attend_to_mask_tokens: bool = False,
    ) -> None:
        self.nway = whole_number("nway", facts["nway"], 1)
        self._layout = layout or {1: "flat", 2: "colbert"}.get(self.nway, "colbertv2")
        self.accumsteps = whole_number("accumsteps", accumsteps, 1)
        one_of("layout", self._layout, get_args(Layout))
        if self._layout != "flat" and self.nway == 1:
            raise OptionError(
                f'layout="{self._layout}" needs a negative in each row, and this dataset has '
                'pairs.\nUse layout="flat".'
            )
        if self._layout == "colbert" and self.nway != 2:
            raise OptionError(
                f'layout="colbert" takes 2 passages a row, and this dataset has {self.nway}.\n'
                'Use layout="colbertv2", or prepare it with --nway 2.'
            )
        if self._layout == "flat" and self.accumsteps != 1:
            raise OptionError('layout="flat" has no sub-batches, so it takes no accumsteps.')
        self._scored = bool(facts.get("scores")) and self._layout != "colbert"
        self._labels = whole_number("labels", facts.get("labels", 0), 0)
        self.query_width = recipe.query_maxlen
        self.query_filler = whole_number("query_filler_id", facts["query_filler_id"], 0, 2**32)
        self.pad_id = whole_number("pad_id", facts["pad_id"], 0, 2**32)
        self.attend_to_mask_tokens = attend_to_mask_tokens

    def check_batch_size(self, batch_size: int) -> None:
        if batch_size % self.accumsteps:
            raise OptionError(f"accumsteps={self.accumsteps} must divide batch_size={batch_size}.")

    @blames_data
    def sample(self, members: Members, slot: int) -> Sample:
        self._check(members)
        return unpack_sample(members, slot)

    def __call__(self, samples: Sequence[Sample]) -> Any:
        texts = ["query", "positive", "negative", "negatives"][: 1 + self.nway]
        numbers = {"scores": self._scored, "label": self._labels and self._layout == "flat"}
        self.require_fields(samples, texts, unless_inference=filter(numbers.get, numbers))
        rows = [[sample["query"], sample["positive"], *_negatives(sample)] for sample in samples]
        if {len(row) - 1 for row in rows} != {self.nway}:
            raise OptionError(f"a batch needs samples, each with {self.nway} passages.")
        block = {
            "tokens": np.concatenate([text for row in rows for text in row]).astype(np.uint32),
            "lengths": np.array([list(map(len, row)) for row in rows]),
        }
        for name in numbers:
            if all(name in sample for sample in samples):
                block[name] = np.stack([sample[name] for sample in samples]).astype(np.float32)
        return self._gatherer(block)(np.arange(len(samples)))

    @blames_data
    def gatherer(self, blocks: Members) -> Callable[[Numbers], Any]:
        self._check(blocks)
        require(blocks["lengths"].sum() == len(blocks["tokens"]), "it has not the tokens it counts")
        return blames_data(self._gatherer(blocks))

    def sort_keys(self, blocks: Members) -> Numbers | None:
        return _longest_passages(blocks) if self._layout == "colbert" else None

    def _check(self, block: Members) -> None:
        tokens, lengths = block["tokens"], block["lengths"]
        require(tokens.ndim == 1 and tokens.dtype in (np.uint16, np.uint32), "it has no tokens")
        fits = lengths.dtype == np.uint16 and lengths.shape[1:] == (1 + self.nway,)
        require(fits and len(lengths), "it has not a length for each text")
        if "scores" in block:
            require(block["scores"].shape == (len(lengths), self.nway), "its scores do not fit")
        if self._labels or "label" in block:
            shape = (len(lengths), self._labels)[: 1 if self._labels == 1 else 2]
            require(block["label"].shape == shape, "its labels do not fit")

    def _gatherer(self, blocks: Members) -> Callable[[Numbers], Any]:
        gatherer = _Gatherer(self, blocks)
        layouts: dict[str, Callable[[Numbers], Any]] = {
            "colbert": gatherer.colbert,
            "colbertv2": gatherer.colbertv2,
            "flat": gatherer.flat,
        }
        return layouts[self._layout]


def unpack_sample(block: Members, slot: int) -> Sample:
    start, lengths = int(block["lengths"][:slot].sum()), block["lengths"][slot].tolist()
    tokens = torch.from_numpy(block["tokens"][start : start + sum(lengths)].astype(np.int64))
    query, positive, *negatives = tokens.split(lengths)  # type: ignore[no-untyped-call]
    sample = {"query": query, "positive": positive}
    if negatives:
        sample["negative"] = negatives[0]
    if len(negatives) > 1:
        sample["negatives"] = negatives
    for name in ("scores", "label"):
        if name in block:
            sample[name] = torch.tensor(block[name][slot])
    return sample


def _negatives(sample: Sample) -> Sequence[torch.Tensor]:
    only = [sample["negative"]] if "negative" in sample else []
    negatives: Sequence[torch.Tensor] = sample.get("negatives", only)
    return negatives


def pad_texts(
    tokens: NDArray[Any], lengths: Numbers, width: int, filler: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the ids and the attention mask of texts that lie end to end."""
    padded = TokenTexts(tokens, lengths).padded(np.arange(len(lengths)), width, filler)
    return _tensors(padded, slice(None))


class _Gatherer:
    """Makes batches from one block, in which text `slot * (1 + nway)` is a slot's query."""

    def __init__(self, options: TriplesCollator, block: Members) -> None:
        self._options = options
        self._texts = TokenTexts(block["tokens"], block["lengths"])
        self._longest = _longest_passages(block)
        self._scores, self._labels = block.get("scores"), block.get("label")
        self._stride = 1 + options.nway

    def colbert(self, slots: Numbers) -> list[Any]:
        longest = self._longest.take(slots)
        twice, passages, parts = _colbert_rows(len(slots), self._options.accumsteps)
        order = longest.argsort(kind="stable")
        queries = slots.take(order.take(twice)) * self._stride
        padded = self._queries(queries), self._passages(queries + passages, longest.item(order[-1]))
        return [(_tensors(padded[0], rows), _tensors(padded[1], rows)) for rows in parts]

    def colbertv2(self, slots: Numbers) -> list[Any]:
        queries, passages = self._by_query(slots)
        nway = self._options.nway
        return [
            (
                _tensors(queries, slice(start, stop)),
                _tensors(passages, slice(start * nway, stop * nway)),
                [] if self._scores is None else self._scores[slots[start:stop]].ravel().tolist(),
            )
            for start, stop in _sub_batches(len(slots), self._options.accumsteps)
        ]

    def flat(self, slots: Numbers) -> dict[str, torch.Tensor]:
        queries, width = slots * self._stride, int(self._longest.take(slots).max())
        padded = {"query": self._queries(queries), "positive": self._passages(queries + 1, width)}
        if (count := self._options.nway - 1) > 0:
            ids, mask = self._passages(
                (queries[:, None] + np.arange(2, self._stride)).ravel(), width
            )
            shape = (len(slots), count, width) if count > 1 else ids.shape
            padded["negative"] = ids.reshape(shape), mask.reshape(shape)
        batch = {}
        for name, (ids, mask) in padded.items():
            batch[f"{name}_ids"], batch[f"{name}_mask"] = map(torch.from_numpy, (ids, mask))
        if self._scores is not None:
            batch["scores"] = torch.from_numpy(self._scores[slots])
        if self._labels is not None:
            batch["label"] = torch.from_numpy(self._labels[slots])
        return batch

    def _by_query(self, slots: Numbers) -> tuple[Padded, Padded]:
        queries, width = slots * self._stride, int(self._longest.take(slots).max())
        passages = (queries[:, None] + np.arange(1, self._stride)).ravel()
        return self._queries(queries), self._passages(passages, width)

    def _queries(self, texts: Numbers) -> Padded:
        ids, mask = self._texts.padded(texts, self._options.query_width, self._options.query_filler)
        if self._options.attend_to_mask_tokens:
            mask.fill(1)
        return ids, mask

    def _passages(self, texts: Numbers, width: int) -> Padded:
        return self._texts.padded(texts, width, self._options.pad_id)


def _longest_passages(block: Members) -> Numbers:
    longest: Numbers = functools.reduce(np.maximum, block["lengths"].T[1:])
    return longest


def _tensors(padded: Padded, rows: slice) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.from_numpy(padded[0][rows]), torch.from_numpy(padded[1][rows])


def _sub_batches(size: int, accumsteps: int) -> list[tuple[int, int]]:
    """Cut a batch evenly, the larger parts first. None is empty, so a tiny batch has fewer."""
    parts = min(size, accumsteps)
    each, larger = divmod(size, parts)
    return list(itertools.pairwise(part * each + min(part, larger) for part in range(parts + 1)))


@functools.lru_cache(maxsize=64)
def _colbert_rows(size: int, accumsteps: int) -> tuple[Numbers, Numbers, list[slice]]:
    """Give each row's triple and passage, and each sub-batch's rows: positives, then negatives."""
    spans = _sub_batches(size, accumsteps)
    triples = np.concatenate([np.tile(np.arange(start, stop), 2) for start, stop in spans])
    passages = np.concatenate([np.repeat([1, 2], stop - start) for start, stop in spans])
    return triples, passages, [slice(2 * start, 2 * stop) for start, stop in spans]
