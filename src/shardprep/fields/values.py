"""Small values, which lie in a record's JSON member: texts, numbers and whole JSON documents."""

import json
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from shardprep.errors import BadInputError, OptionError
from shardprep.fields.base import Batch, Field, RecordParts, as_tensor
from shardprep.interface import Members, Sample, StoredSamples
from shardprep.interface.preview import Panel, StoredSample, Text

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class Value(Field):
    """A JSON value. A batch lists it under `batch_key`, if that is given.

    Values in a `group` lie in an object of that name, so that none can clash with the format's own.
    """

    def __init__(
        self, name: str, *, batch_key: str | None = None, group: str = "", loaded: bool = True
    ) -> None:
        self._name, self._batch_key, self._group, self._loaded = name, batch_key, group, loaded
        self.needs = (name,) if batch_key else ()

    def store(self, values: Sample, record: RecordParts) -> None:
        holder = record.json.setdefault(self._group, {}) if self._group else record.json
        holder[self._name] = values[self._name]

    def load(self, members: Members) -> Sample:
        return {self._name: self._value_in(members["json"])} if self._loaded else {}

    def collate(self, samples: Sequence[Sample]) -> Batch:
        key = self._batch_key
        return {key: [sample[self._name] for sample in samples]} if key is not None else {}

    def read(self, stored: StoredSamples) -> Batch:
        key = self._batch_key
        return {key: list(map(self._value_in, stored.fields()))} if key is not None else {}

    def _value_in(self, fields: Mapping[str, Any]) -> Any:
        return (fields[self._group] if self._group else fields)[self._name]


class Position(Value):
    """A whole number, such as a page or a place in a text."""

    def _value_in(self, fields: Mapping[str, Any]) -> Any:
        return operator.index(super()._value_in(fields))


class JsonText(Value):
    """A JSON value of any shape. It is stored as a string, so that all records have one schema."""

    def store(self, values: Sample, record: RecordParts) -> None:
        record.json[self._name] = json.dumps(values[self._name])

    def panels(self, sample: StoredSample) -> Iterable[Panel]:
        value = self._value_in(sample.members["json"])
        return [Text(self._name, value)] if value else []

    def _value_in(self, fields: Mapping[str, Any]) -> Any:
        return json.loads(fields[self._name])


class Metadata(JsonText):
    """A row's other columns, as a dict. A dataset whose rows have none does not store it."""

    def __init__(self, name: str, *, present: bool, batch_key: str | None) -> None:
        super().__init__(name, batch_key=batch_key)
        self._present = present
        self.needs, self.needs_in_training = (), self.needs if present else ()

    def store(self, values: Sample, record: RecordParts) -> None:
        if self._present:
            super().store(values, record)

    def load(self, members: Members) -> Sample:
        return super().load(members) if self._name in members["json"] else {}

    def collate(self, samples: Sequence[Sample]) -> Batch:
        return super().collate([{self._name: each.get(self._name, {})} for each in samples])

    def panels(self, sample: StoredSample) -> Iterable[Panel]:
        return [Text(*column) for column in self._value_in(sample.members["json"]).items()]

    def _value_in(self, fields: Mapping[str, Any]) -> Any:
        return json.loads(fields.get(self._name, "{}"))


class Number(Field):
    """A float that every sample has or none does. A batch reads it from the index."""

    def __init__(self, name: str, *, present: bool, batch_key: str | None) -> None:
        self._name, self._present, self._batch_key = name, present, batch_key
        self.needs_in_training = (name,) if present and batch_key else ()

    def check(self, values: Mapping[str, Any]) -> None:
        number = values.get(self._name)
        if number is None and self._present:
            raise BadInputError(f"it has no {self._name}, and other rows do")
        if number is not None and abs(number) > _LARGEST_FLOAT32:
            raise BadInputError(f"its {self._name} {number} does not fit a float32")

    def store(self, values: Sample, record: RecordParts) -> None:
        if (number := values.get(self._name)) is not None:
            record.json[self._name], record.columns[self._name] = number, [number]

    def load(self, members: Members) -> Sample:
        fields = members["json"]
        return {self._name: float(fields[self._name])} if self._name in fields else {}

    def collate(self, samples: Sequence[Sample]) -> Batch:
        numbers = [sample[self._name] for sample in samples if self._name in sample]
        if 0 < len(numbers) < len(samples):
            raise OptionError(f"a batch needs samples, of which all or none have a {self._name}.")
        return self._batch(numbers) if numbers else {}

    def read(self, stored: StoredSamples) -> Batch:
        return self._batch(stored.column(self._name)) if self._present else {}

    def panels(self, sample: StoredSample) -> Iterable[Panel]:
        fields = sample.members["json"]
        return [Text(self._name, fields[self._name])] if self._name in fields else []

    def _batch(self, numbers: Any) -> Batch:
        key = self._batch_key
        return {key: as_tensor(np.array(numbers, np.float32))} if key else {}
