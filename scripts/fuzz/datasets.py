"""Datasets whose manifest, table, index and payloads are changed, and then sealed again."""

import copy
import functools
import io
import json
import random
import shutil
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import numpy as np

import shardprep
from scripts.fuzz.forging import Columns, Forgery
from scripts.fuzz.originals import prepare_originals
from scripts.fuzz.target import Target, mutated
from shardprep.cli import inspecting

_NUMBERS = [0, 1, 2, 3, 5, 79, 255, 4096, 8192, 2**20, 2**31, 2**32, 2**40, 2**63 - 1, 2**64 - 1]
_VALUES = [*_NUMBERS, -1, 10**400, 0.5, float("nan"), None, True, "", "O", "../x", "\ud800\0"]
_VALUES += [[], {}, [[]], [1, 2], ["a"], {"a": None}, "<f4", "<u8", "|u1", "|b1", "<c8", "json"]
_TYPES = ["u1", "i1", "u8", "i8", "f2", "f8", "?"]
_EDIT_BYTES, _MOST_EDITS = 4, 4


def _slots(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _slots(value[key])


def _edit_json(value: Any, dice: random.Random) -> Any:
    if slots := list(_slots(value)):
        holder, key = dice.choice(slots)
        if dice.random() < 0.1:
            del holder[key]
        elif type(holder[key]) is int and dice.random() < 0.5:
            holder[key] = dice.choice([holder[key] - 1, holder[key] + 1, dice.choice(_NUMBERS)])
        else:
            holder[key] = copy.deepcopy(dice.choice(_VALUES))
    return value


def _edit_text(text: bytes, dice: random.Random) -> bytes:
    with suppress(ValueError, RecursionError):
        if dice.random() < 0.8:
            return json.dumps(_edit_json(json.loads(text), dice), separators=(",", ":")).encode()
    return mutated(text, dice)


def _edit_column(file: Columns, dice: random.Random) -> None:
    column = file.columns.pop(name := dice.choice(list(file.columns)))
    if dice.random() < 0.7 and column.size:
        at = dice.randrange(column.size)
        if name in ("id_bytes", "rejections"):
            column = np.frombuffer(_edit_text(column.tobytes(), dice), np.uint8)
        else:
            column = column.astype(np.uint64)
            near = (column.item(at) + dice.choice([-1, 1])) % 2**64
            column.flat[at] = dice.choice([near, dice.choice(_NUMBERS)])
        file.columns[name] = column
    elif dice.random() < 0.9:
        others = [column[1:], column[..., :-1], column[..., None], column.ravel(), column[::-1]]
        file.columns[name] = dice.choice([*others, column.astype(dice.choice(_TYPES))]).copy()


def _edit_array(forgery: Forgery, dice: random.Random) -> None:
    """Another type and shape of the same size, which no check of the index alone can refuse."""
    member, record = dice.choice(list(forgery.payloads))
    with suppress(LookupError, AttributeError, TypeError, ValueError, OverflowError):
        places, dtypes = forgery.index.columns[f"place.{member}"], forgery.index.header["dtypes"]
        dtypes.append((dtype := np.dtype(dice.choice(_TYPES))).str)
        count = int(places[record, 1]) // dtype.itemsize
        shape = dice.choice([[count], [1, count], [count, 1], [count // 3, 3], [], [2**31, 0]])
        row = [places[record, 0], dtype.itemsize * np.prod(shape), len(dtypes) - 1, len(shape)]
        places = np.pad(places.astype(np.uint64), [(0, 0), (0, 2)])
        places[record, : 4 + len(shape)] = [*row, *shape]
        forgery.index.columns[f"place.{member}"] = places


def _edit_payload(forgery: Forgery, dice: random.Random) -> None:
    member, record = dice.choice(list(forgery.payloads))
    payload = bytes(forgery.tar[forgery.payloads[member, record]])
    edited = _edit_text(payload, dice) if member == "json" else mutated(payload[:24], dice)[:24]
    forgery.rewrite(member, record, edited if member == "json" else edited + payload[len(edited) :])


def _edit_header(file: Columns, dice: random.Random) -> None:
    file.text = _edit_text(file.parts()[0], dice)


_EDITS: list[Callable[[Forgery, random.Random], object]] = [
    lambda forgery, dice: _edit_json(forgery.manifest, dice),
    lambda forgery, dice: _edit_json(forgery.manifest.get("facts"), dice),
    lambda forgery, dice: _edit_json(forgery.manifest.get("options"), dice),
    lambda forgery, dice: _edit_json(forgery.index.header, dice),
    lambda forgery, dice: _edit_header(dice.choice([forgery.index, forgery.table]), dice),
    lambda forgery, dice: _edit_column(forgery.table, dice),
    *[lambda forgery, dice: _edit_column(forgery.index, dice)] * 3,
    lambda forgery, dice: forgery.total(
        dice.choice(["samples", "records", "rejected", "bytes"]), dice.choice(_NUMBERS)
    ),
    *(_edit_array, _edit_payload, _edit_payload),
]


def use(folder: Path) -> None:
    """All that a user does with a dataset. Each step may be refused, and nothing else."""
    refusals = (shardprep.DatasetError, shardprep.OptionError)
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), suppress(*refusals):
        inspecting.info(str(folder))
    with suppress(*refusals):
        shardprep.write_shape_files(folder, folder.with_name("shapes"))
    with suppress(*refusals):
        shardprep.verify(folder)
    try:
        dataset = shardprep.open(folder)
    except shardprep.DatasetError:
        return
    for options in (
        {"shuffle": True, "with_ids": True},
        {"max_batch_length": 99, "on_error": "skip"},
    ):
        with suppress(*refusals):
            next(iter(shardprep.loader(dataset, 3, **options)))
    with suppress(*refusals):
        samples = [dataset[0], dataset[-1]]
        dataset.collate(samples)
        _ = samples[0]["__id__"] in dataset


@functools.cache
def originals(scratch: Path) -> dict[str, Path]:
    return prepare_originals(scratch / "source")


def _forging(scratch: Path, edit: Callable[[Forgery, bytes], None]) -> Callable[[bytes], None]:
    """An input's first byte chooses the dataset."""
    folders = [
        Path(shutil.copytree(folder, scratch / name, dirs_exist_ok=True))
        for name, folder in originals(scratch).items()
    ]
    forgeries = list(map(Forgery, folders))

    def run(data: bytes) -> None:
        number = sum(data[:1]) % len(folders)
        forgery = copy.deepcopy(forgeries[number])
        with np.errstate(all="ignore"):
            edit(forgery, data[1:])
        use(forgery.write(folders[number]))

    return run


def dataset(scratch: Path) -> Target:
    """Every four bytes are one edit."""

    def edit(forgery: Forgery, data: bytes) -> None:
        for start in range(0, len(data), _EDIT_BYTES)[:_MOST_EDITS]:
            _EDITS[data[start] % len(_EDITS)](forgery, random.Random(data[start:][:_EDIT_BYTES]))

    numbers = range(len(originals(scratch)))
    seeds = [bytes([number, kind, 0, 0, 0]) for kind in range(len(_EDITS)) for number in numbers]
    return Target([bytes([number]) for number in numbers] + seeds, _forging(scratch, edit))


def index(scratch: Path) -> Target:
    """The input is the text of an index's header."""

    def edit(forgery: Forgery, data: bytes) -> None:
        forgery.index.text = data

    texts = (Forgery(folder).index.parts()[0] for folder in originals(scratch).values())
    return Target([bytes([n]) + text for n, text in enumerate(texts)], _forging(scratch, edit))
