"""Texts of token ids, padded into a batch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardprep import kernels

Padded = tuple[NDArray[np.int64], NDArray[np.int64]]


def token_dtype(vocab_size: int) -> np.dtype[Any]:
    """The type in which a vocabulary's ids are stored."""
    return np.dtype(np.uint16 if vocab_size <= 2**16 else np.uint32)


class TokenTexts:
    """Texts that lie end to end in `tokens`, which is uint16 or uint32."""

    def __init__(self, tokens: NDArray[Any], lengths: NDArray[Any]) -> None:
        self._tokens = tokens
        self._bounds = np.zeros(lengths.size + 1, np.int64)
        np.cumsum(lengths, dtype=np.int64, out=self._bounds[1:])

    def padded(self, texts: NDArray[np.int64], width: int, filler: int) -> Padded:
        """The ids and the attention mask of the texts with these numbers."""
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
