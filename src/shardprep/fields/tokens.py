"""Token ids, which are stored in the narrowest type that holds their vocabulary."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardprep import kernels
from shardprep.fields.arrays import Padder, length_mask
from shardprep.fields.base import Batch, Field, RecordParts, as_tensor
from shardprep.interface import Members, Sample, StoredSamples
from shardprep.interface.collator import require
from shardprep.interface.preview import Panel, StoredSample, Tokens

Padded = tuple[NDArray[np.int64], NDArray[np.int64]]
"""Ids and their attention mask."""

IGNORED = -100
"""The label of a token that has no loss."""


def token_dtype(vocab_size: int) -> np.dtype[Any]:
    """Return the type in which a vocabulary's ids are stored."""
    return np.dtype(np.uint16 if vocab_size <= 2**16 else np.uint32)


class TokenTexts:
    """Many texts that lie end to end in `tokens`, from which batches are gathered."""

    def __init__(self, tokens: NDArray[Any], lengths: NDArray[Any]) -> None:
        self._tokens = tokens
        self._bounds = np.zeros(lengths.size + 1, np.int64)
        np.cumsum(lengths, dtype=np.int64, out=self._bounds[1:])

    def padded(self, texts: NDArray[np.int64], width: int, filler: int) -> Padded:
        """Return the ids and the attention mask of the texts with these numbers."""
        # Texts can hold the padding token itself, so the mask comes from lengths, not ids.
        ids, mask = np.empty((len(texts), width), np.int64), np.empty((len(texts), width), np.int64)
        tokens = self._tokens
        if kernels.native:
            kernels.native.pad_texts(
                tokens, tokens.itemsize, self._bounds, texts, filler, ids, mask
            )
            return ids, mask
        if (self._bounds[texts + 1] - self._bounds[texts] > width).any():
            raise ValueError("a text is longer than its row")
        places = self._bounds[texts, None] + np.arange(width)
        real = places < self._bounds[texts + 1, None]
        mask[:] = real
        ids.fill(filler)
        ids[real] = tokens[places[real]]
        return ids, mask


class Prompt(NamedTuple):
    """One text for a language model, as a recipe encodes it."""

    ids: list[int]
    answer_start: int
    """The loss is on the ids from here on, but for the image's."""
    truncated: int
    """How many ids were lost."""
    cut_at: int
    """Where those would have stood."""


class LabelledTokens(Field):
    """A `Prompt`, which a batch gives as `input_ids`, `attention_mask` and `labels`.

    `image_token` is the id and the spelling of the token that stands for pixels. It has no loss.
    If it is `answered`, a sample must say where the loss starts, in `answer_start`.
    """

    def __init__(
        self,
        vocab_size: int,
        pad_id: int,
        image_token: tuple[int, str],
        *,
        pads_left: bool,
        answered: bool,
    ) -> None:
        self._dtype, self._pad_id, self._image_token = token_dtype(vocab_size), pad_id, image_token
        self._pads_left = pads_left
        self._padder = Padder()
        self.needs = ("input_ids", "answer_start") if answered else ("input_ids",)

    def store(self, values: Sample, record: RecordParts) -> None:
        prompt: Prompt = values["prompt"]
        record.arrays["input_ids"] = np.array(prompt.ids, self._dtype)
        record.columns.update(
            length=[len(prompt.ids)],
            answer_start=[prompt.answer_start],
            truncated=[prompt.truncated],
            cut_at=[prompt.cut_at],
        )

    def load(self, members: Members) -> Sample:
        ids = members["input_ids"]
        require(ids.ndim == 1 and ids.dtype.kind in "iuf", "it has no ids")
        return {"input_ids": as_tensor(ids.astype(np.int64))}

    def collate(self, samples: Sequence[Sample]) -> Batch:
        texts = [sample["input_ids"].numpy() for sample in samples]
        starts = [sample.get("answer_start", 0) for sample in samples]
        return self._batch(self._padder.pad(texts), list(map(len, texts)), starts)

    def read(self, stored: StoredSamples) -> Batch:
        lengths = stored.column("length").tolist()
        padded = self._padder.read(stored, "input_ids", lengths, (), self._dtype)
        return self._batch(padded, lengths, stored.column("answer_start").tolist())

    def _batch(self, padded: NDArray[Any], lengths: list[int], answer_starts: list[int]) -> Batch:
        width = padded.shape[1]
        real = length_mask(lengths, width)
        ids = np.where(real, padded.astype(np.int64), self._pad_id)
        # By position, since the padding token often doubles as the end of text.
        learnt = real & ~length_mask(answer_starts, width) & (ids != self._image_token[0])
        arrays = {
            "input_ids": ids,
            "attention_mask": real.astype(np.int64),
            "labels": np.where(learnt, ids, IGNORED),
        }
        if self._pads_left:
            order = (np.arange(width) + np.array(lengths)[:, None]) % max(width, 1)
            arrays = {key: np.take_along_axis(each, order, 1) for key, each in arrays.items()}
        return {key: as_tensor(array) for key, array in arrays.items()}

    def panels(self, sample: StoredSample) -> Iterable[Panel]:
        ids, (image, spelling) = sample.members["input_ids"], self._image_token
        loss = (np.arange(len(ids)) >= sample.columns["answer_start"]) & (ids != image)
        truncated, cut_at = sample.columns["truncated"], sample.columns["cut_at"]
        return [Tokens("input_ids", ids, loss, truncated, cut_at, added={image: spelling})]
