"""The reading half: stored utterances to ESPnet's batches."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, get_args

import numpy as np
import torch

from shardprep import kernels
from shardprep.errors import DatasetError, OptionError
from shardprep.interface import Collator, Conversion, Facts, Members, Sample, StoredSamples
from shardprep.interface.buffers import BufferPool
from shardprep.interface.collator import blames_data, require
from shardprep.interface.options import as_names, one_of, whole_number
from shardprep.recipes.speech import values
from shardprep.recipes.speech.fields import Field, Kind
from shardprep.recipes.speech.recipe import Speech
from shardprep.recipes.speech.user_function import UserFunction
from shardprep.recipes.speech.values import Array

Batch = dict[str, Any]


class SpeechCollator(Collator):
    """Pads each field on its first axis, and adds NAME_lengths. Strings come as a list.

    Args:
        float_dtype: The type of every array of floats.
        int_dtype: The type of every array of whole numbers.
        float_pad_value: What floats are padded with.
        int_pad_value: What whole numbers are padded with.
        not_sequence: Names that get no NAME_lengths.
        max_turn_values: The most samples times speakers that RTTM turns are spread over.
        transform: `(id, dict) -> dict`, run on each sample as it is read.
    """

    def __init__(
        self,
        recipe: Speech,
        facts: Facts,
        *,
        float_dtype: Any = "float32",
        int_dtype: Any = "int64",
        float_pad_value: float = 0.0,
        int_pad_value: int = -32768,
        not_sequence: Collection[str] = (),
        max_turn_values: int = 2**30,
        transform: UserFunction | None = None,
    ) -> None:
        self._fields = [Field(*field) for field in facts["fields"]]
        for name, kind, member in self._fields:
            require(type(name) is type(member) is str and kind in get_args(Kind), "a field is odd")
        self._max_turn_values = whole_number("max_turn_values", max_turn_values, 1)
        self._turns = {field.name for field in self._fields if field.kind == "turns"}
        self._float = _dtype("float_dtype", float_dtype, ["float16", "float32", "float64"])
        self._int = _dtype("int_dtype", int_dtype, ["int16", "int32", "int64"])
        limits = np.iinfo(self._int)
        self._int_pad = whole_number("int_pad_value", int_pad_value, limits.min, limits.max)
        self._float_pad = _number("float_pad_value", float_pad_value)
        self._not_sequence = set(as_names(not_sequence))
        for name in () if transform else self._not_sequence:
            one_of("each of not_sequence", name, self.names())
        self._transform = transform
        self._pool = BufferPool()

    def names(self) -> tuple[str, ...]:
        return tuple(field.name for field in self._fields)

    def canonical(self, option: str, value: Any) -> Any:
        parsed = {
            "float_dtype": self._float.name,
            "int_dtype": self._int.name,
            "not_sequence": sorted(self._not_sequence),
        }
        return parsed.get(option, super().canonical(option, value))

    def traits(self, first: Callable[[], Sample]) -> dict[str, Any]:
        return {
            f"each step of {name}": (value.dtype.name, value.shape[1:])
            for name, value in first().items()
            if not isinstance(value, str) and name not in self._turns
        }

    def sample(self, members: Members, slot: int) -> Sample:
        utterance_id, sample = self._restored(members)
        if self._transform is None:
            return sample
        changed = self._transform(utterance_id, sample)
        if not isinstance(changed, Mapping):
            raise OptionError(
                f"transform returned {type(changed).__name__} for {utterance_id!r}.\n"
                "It must return a dict of arrays and strings."
            )
        return {name: self._cast(values.as_value(name, value)) for name, value in changed.items()}

    @blames_data
    def _restored(self, members: Members) -> tuple[str, Sample]:
        sample = {}
        for name, kind, member in self._fields:
            if kind == "text":
                stored = members["json"]["texts"][name]
                require(isinstance(stored, str), f"{name} is no text")
            else:
                stored = members[member]
                require(stored.ndim and stored.dtype.kind in "iuf", f"{name} is no sequence")
            if kind == "turns":
                require(stored.shape[1:] == (3,), f"{name} holds no turns")
                self._check_turns(name, stored[0, :2].tolist())
            sample[name] = values.restored(kind, stored, self._float, self._int)
        return members["json"]["id"], sample

    def _check_turns(self, name: str, shape: Sequence[int]) -> None:
        """Only their bounds are stored, so no file vouches for this size."""
        if math.prod(shape) > self._max_turn_values:
            raise DatasetError(
                f"the turns in {name!r} would fill an array of the shape {tuple(shape)}.\n"
                "If the recordings are that long, pass a larger max_turn_values."
            )

    def __call__(self, samples: Sequence[Sample]) -> Batch:
        if not all(sample.keys() - {"__id__"} for sample in samples):
            self.require_fields(samples, self.names())
        if len({frozenset(sample.keys() - {"__id__"}) for sample in samples}) != 1:
            raise OptionError("a batch needs samples, all with the same fields.")
        batch: Batch = {}
        for name in (name for name in samples[0] if name != "__id__"):
            column = [sample[name] for sample in samples]
            if len({isinstance(value, str) for value in column}) > 1:
                raise OptionError(f"{name} must be a string in every sample, or in none.")
            if isinstance(column[0], str):
                batch[name] = column
            else:
                batch.update(self._pad(name, column))
        return batch

    def assemble(self, stored: StoredSamples) -> Batch:
        if self._transform:
            batch: Batch = super().assemble(stored)
            return batch
        return self._assemble(stored)

    @blames_data
    def _assemble(self, stored: StoredSamples) -> Batch:
        batch: Batch = {}
        has_texts = any(field.kind == "text" for field in self._fields)
        texts = [fields["texts"] for fields in stored.fields()] if has_texts else []
        for field in self._fields:
            if field.kind == "text":
                batch[field.name] = [row[field.name] for row in texts]
            else:
                batch.update(self._read(field, stored))
        return batch

    def _cast(self, value: Array | str) -> Array | str:
        if isinstance(value, str):
            return value
        dtype = self._float if value.dtype.kind == "f" else self._int
        values.check_fit(value, dtype)
        return value.astype(dtype, copy=False)

    def _pad(self, name: str, arrays: list[Array]) -> Batch:
        shapes = [array.shape for array in arrays]
        floats = any(array.dtype.kind == "f" for array in arrays)
        padded, filler = self._blank(name, shapes, floats)
        for row, array in zip(padded, arrays, strict=True):
            if array.shape[1:] != row.shape[1:]:  # Speakers that this recording lacks are silent.
                row[: len(array), array.shape[1] :] = 0
            row[tuple(map(slice, array.shape))] = array
            row[len(array) :] = filler
        return self._entries(name, padded, shapes)

    def _read(self, field: Field, stored: StoredSamples) -> Batch:
        shapes = [
            tuple(row[1 : 1 + row[0]]) for row in stored.column(f"shape.{field.name}").tolist()
        ]
        codes, sizes = stored.column(f"stored.{field.name}").T.tolist()
        dtypes = {code: np.dtype(chr(code)) for code in set(codes)}
        kinds = set(dtypes.values())
        require(all(dtype.kind in "iuf" for dtype in kinds), f"{field.name} holds no numbers")
        layouts = [(dtypes[code], size) for code, size in zip(codes, sizes, strict=True)]
        stored.expect_sizes(field.member, [dtype.itemsize * int(size) for dtype, size in layouts])
        if field.kind != "turns":
            fits = list(map(math.prod, shapes)) == sizes
            require(fits, f"{field.name} has another size than its shape")
        floats = field.kind == "turns" or any(map(values.holds_floats, kinds))
        padded, filler = self._blank(field.name, shapes, floats)
        is_audio = padded.dtype == np.float32 and kinds == {np.dtype(np.int16)}
        if not (is_audio and stored.read_converted(field.member, padded, _widening(filler))):
            self._read_each(field, stored, layouts, shapes, padded, filler)
        return self._entries(field.name, padded, shapes)

    def _read_each(
        self,
        field: Field,
        stored: StoredSamples,
        layouts: list[tuple[np.dtype[Any], int]],
        shapes: list[tuple[int, ...]],
        padded: Array,
        filler: float,
    ) -> None:
        # One sample at a time, so that it is still in the cache when it is widened.
        scratch = self._pool.empty(
            (1, max(dtype.itemsize * size for dtype, size in layouts)), np.uint8
        )
        arrays = [np.frombuffer(scratch, dtype, size) for dtype, size in layouts]
        rows, native = list(padded), kernels.native if padded.dtype == np.float32 else None

        def place(number: int) -> None:
            array, row, shape = arrays[number], rows[number], shapes[number]
            if native and array.dtype == np.int16:
                native.widen_audio(array, row, filler)
                return
            if field.kind == "turns":
                row[: shape[0]] = 0
                values.mark_turns(array.reshape(-1, 3), row)
            else:
                values.widen(array.reshape(shape), row[: shape[0]])
            row[shape[0] :] = filler

        stored.read_into(field.member, scratch, place)

    def _blank(self, name: str, shapes: list[tuple[int, ...]], floats: bool) -> tuple[Array, float]:
        others = sorted({shape[1:] for shape in shapes})
        if len(others) > 1 and not (name in self._turns and set(map(len, others)) == {1}):
            raise OptionError(
                f"{name} cannot be batched: beyond the first axis, one sample has the shape "
                f"{others[0]} and another {others[-1]}.\n"
                "Prepare audio with --mono, or make the shapes agree with transform=."
            )
        shape = (len(shapes), max(shape[0] for shape in shapes), *others[-1])
        if name in self._turns:
            self._check_turns(name, shape[1:])
        dtype, filler = (self._float, self._float_pad) if floats else (self._int, self._int_pad)
        return self._pool.empty(shape, dtype), filler

    def _entries(self, name: str, padded: Array, shapes: list[tuple[int, ...]]) -> Batch:
        entries = {name: torch.from_numpy(padded)}
        if name not in self._not_sequence:
            lengths = np.array([shape[0] for shape in shapes], np.int64)
            entries[f"{name}_lengths"] = torch.from_numpy(lengths)
        return entries


def _widening(filler: float) -> Conversion:
    return Conversion("audio", np.array([filler], np.float32))


def _number(option: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise OptionError(f"{option} must be a number, not {value!r}.") from None


def _dtype(option: str, value: Any, choices: list[str]) -> np.dtype[Any]:
    """From NumPy's or torch's type, or its name."""
    name = value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.")
    name = {"long": "int64", "int": "int64", "float": "float64", "double": "float64"}.get(
        name, name
    )
    one_of(option, name, choices)
    return np.dtype(name)
