"""What `encode` may return, and the form that all samples of a dataset share."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardprep.errors import JobError, OptionError
from shardprep.fields.arrays import Array, pad_tensors
from shardprep.fields.base import Batch, Field
from shardprep.fields.values import Value
from shardprep.interface import Sample
from shardprep.interface.collator import require
from shardprep.interface.records import as_json

Form = dict[str, Any]
"""For each key of a sample: an array's dtype and count of axes, or None for a JSON value."""

FORM = "sample"
"""The form's name among the facts."""
VALUES = "values"
"""The field that holds a sample's JSON values, so that none can clash with the format's own."""
ID = "__id__"

_NUMBER_TYPE = re.compile(r"bool|u?int(?:8|16|32|64)|float(?:16|32|64)|complex(?:64|128)")


class SampleError(JobError):
    """A mistake in `encode`. Whoever catches it knows which input showed it."""


def checked(sample: object) -> Sample:
    """Return a checked copy, as `encode` may go on to change what it gave."""
    if not isinstance(sample, Mapping) or not sample:
        what = "an empty dict" if isinstance(sample, Mapping) else type(sample).__name__
        raise SampleError(
            f"gave {what}, not a sample.\n"
            "Return a dict of arrays and JSON values, yield several, or raise BadInputError."
        )
    for key in sample:
        if not isinstance(key, str) or key == ID:
            raise SampleError(f"gave the key {key!r}.\nUse a string, other than {ID!r}.")
    return {key: _checked_value(key, value) for key, value in sample.items()}


def _checked_value(key: str, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in "biufc" or value.dtype.char in "gG":
            raise SampleError(
                f"gave {key!r} as an array of {value.dtype}, which no tensor can hold.\n"
                "Give an array of numbers, or a list."
            )
        return np.array(value, order="C")
    try:
        return as_json(value)
    except TypeError as error:
        cure = "Give NumPy arrays, each under a key of its own, and JSON values."
        if hasattr(value, "numpy"):
            cure = "Call .numpy() on it; the reader makes it a tensor again."
        elif isinstance(value, bytes | bytearray):
            cure = "Decode it, or give np.frombuffer(value, np.uint8)."
        raise SampleError(f"gave {key!r} with {error}, which cannot be stored.\n{cure}") from None


def form_of(sample: Sample) -> Form:
    return {
        key: [value.dtype.name, value.ndim] if isinstance(value, np.ndarray) else None
        for key, value in sample.items()
    }


def check_alike(form: Form, first: Form) -> None:
    if form.keys() != first.keys():
        raise SampleError(
            f"gave the keys {list(form)}, but the first sample has {list(first)}.\n"
            "Give every sample the same keys, with None or an empty array for what it lacks."
        )
    for key, kind in form.items():
        if kind != first[key]:
            raise SampleError(
                f"gave {key!r} as {_spelled(kind)}, but the first sample has "
                f"{_spelled(first[key])}.\nGive it one dtype and one count of axes."
            )


def check_room_for_lengths(form: Form) -> None:
    for key, kind in form.items():
        if kind and kind[1] and f"{key}_lengths" in form:
            raise SampleError(
                f"gave the key '{key}_lengths', which a batch uses for the lengths of {key!r}.\n"
                "Leave it out, or rename it."
            )


def _spelled(kind: Any) -> str:
    return f"a {kind[1]}-D array of {kind[0]}" if kind else "a JSON value"


def fields_of(form: Form) -> list[Field]:
    for kind in filter(None, form.values()):
        require(_NUMBER_TYPE.fullmatch(kind[0]), f"{kind[0]!r} is not a type of numbers")
    return [
        Array(key, kind[0]) if kind else Value(key, batch_key=key, group=VALUES)
        for key, kind in form.items()
    ]


def collate_samples(samples: Sequence[Sample]) -> Batch:
    """Batch samples as their fields would, even if a user has changed them."""
    from torch import Tensor

    if not samples or any(each.keys() != samples[0].keys() for each in samples):
        raise OptionError("a batch needs samples, which all have the same keys.")
    batch: Batch = {}
    for key in samples[0]:
        values = [each[key] for each in samples]
        tensors = all(isinstance(value, Tensor) for value in values)
        batch.update(pad_tensors(key, values) if tensors else {key: values})
    return batch
