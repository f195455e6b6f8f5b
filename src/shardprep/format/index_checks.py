"""Whether a shard's index agrees with itself. Whoever wrote it could make its checksums right.

Each check is a few passes over a column, made once, so that reading needs none.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardprep.format.columns import ColumnFile
from shardprep.format.compression import MOST_EXPANSION
from shardprep.format.ids import decode_id
from shardprep.format.members import ARRAY_NAME, FIELDS
from shardprep.format.tar import LARGEST_MEMBER
from shardprep.format.values import LARGEST_COUNT

MOST_IN_A_BLOCK = 1 << 20
MOST_AXES = 32

_ABOUT_A_MEMBER = re.compile(r"(?:place|checksum|packed)\.(.*)", re.DOTALL)


def check_layout(file: ColumnFile, members: list[str], samples: int, records: int) -> None:
    """The types and shapes of the columns, from the header alone."""
    names = set(file.names)
    file.require(
        all(ARRAY_NAME.fullmatch(name) for name in members)
        and len(set(members)) == len(members)
        and members[-1:] == ([FIELDS] if records else []),
        "its list of members is impossible",
    )
    if "first_sample" in names:
        file.expect("first_sample", "u", records + 1)
    most = records * MOST_IN_A_BLOCK if "first_sample" in names else records
    file.require(records <= samples <= most, "its counts of samples and records disagree")
    for member in members:
        file.expect(f"place.{member}", "u", records, range(4, 5 + MOST_AXES))
        file.expect(f"checksum.{member}", "u", records)
    for name in names:
        if about := _ABOUT_A_MEMBER.fullmatch(name):
            file.require(about[1] in members, f"its column {name!r} belongs to no member")
        if name.startswith("packed."):
            file.expect(name, "u", records)
        elif name.startswith("sample."):
            file.require(file.shape_of(name)[0] == samples, f"{name!r} has not a row a sample")
    if "skipped_rows" not in names:
        file.expect("id_bounds", "u", samples + 1)
        file.expect("id_bytes", "u", range(LARGEST_COUNT))
        file.expect("id_hash", "u", samples)


def check_blocks(file: ColumnFile, samples: int) -> None:
    firsts = file["first_sample"]
    sizes = np.diff(firsts.astype(np.float64))
    whole = (firsts.item(0), firsts.item(-1)) == (0, samples)
    file.require(
        whole and ((sizes >= 1) & (sizes <= MOST_IN_A_BLOCK)).all(),
        "its blocks do not hold its samples",
    )


def check_places(
    file: ColumnFile, members: list[str], dtypes: Sequence[np.dtype[Any]], tar_bytes: int
) -> tuple[int, int]:
    """Returns the most bytes that a member takes in memory, and in the tar."""
    # In floats, which cannot wrap around, and are exact for every number that can pass.
    item_sizes = np.array([dtype.itemsize for dtype in dtypes], np.float64)
    edges, largest, largest_stored = [], 0.0, 0.0
    for member in members:
        place = np.ascontiguousarray(file[f"place.{member}"].T, np.float64)
        (offsets, sizes, kinds, ranks), shapes = place[:4], place[4:]
        most = place.max(1).tolist()
        file.require(
            most[2] < len(dtypes) and most[3] <= len(shapes) and max(most) < LARGEST_COUNT,
            f"it describes an impossible array as {member!r}",
        )
        shapes = np.where(np.arange(len(shapes))[:, None] < ranks, shapes, 1)
        with np.errstate(over="ignore"):  # Even an empty array's other axes must be possible.
            room = np.maximum(shapes, 1).prod(0) * item_sizes[kinds.astype(np.intp)]
        file.require(
            room.max() <= LARGEST_MEMBER and (sizes == room * shapes.all(0)).all(),
            f"the sizes of {member!r} do not match its shapes",
        )
        stored = sizes
        if f"packed.{member}" in file.names:
            stored = file[f"packed.{member}"].astype(np.float64)
            file.require(
                (sizes < stored * MOST_EXPANSION).all(), f"no zstd frame can hold {member!r}"
            )
        edges += [offsets, offsets + stored]
        largest, largest_stored = max(largest, most[1]), max(largest_stored, stored.max())
    if edges:
        in_order = np.stack(edges, 1).ravel()
        file.require(
            (in_order[1:] >= in_order[:-1]).all() and in_order[-1] <= tar_bytes,
            "its members overlap, or lie outside the tar",
        )
    return int(largest), int(largest_stored)


def check_lengths(file: ColumnFile, lengths: NDArray[Any]) -> None:
    sound = lengths.ndim == 1 and ((lengths >= 0) & (lengths.astype(float) < LARGEST_COUNT)).all()
    file.require(sound, "its lengths are impossible")


def check_named_ids(file: ColumnFile) -> None:
    bounds, text = file["id_bounds"], file["id_bytes"]
    file.require(
        (bounds.item(0), bounds.item(-1)) == (0, text.nbytes)
        and text.itemsize == 1
        and (bounds[1:] >= bounds[:-1]).all(),
        "the bounds of its ids are out of order",
    )
    try:
        decode_id(text.tobytes())
        whole = (text[bounds[bounds < len(text)]] >> 6 != 0b10).all()
    except UnicodeDecodeError:
        whole = False
    file.require(whole, "its ids are not UTF-8")


def check_skipped_rows(file: ColumnFile, samples: int, rejected: int) -> None:
    file.expect("skipped_rows", "iu", rejected)
    rows = np.concatenate([[-1.0], file["skipped_rows"], [samples + rejected]])
    file.require((rows[1:] > rows[:-1]).all(), "its skipped rows are out of order")


def is_rejection(entry: object) -> bool:
    match entry:
        case [str(), str(), None | int()]:
            return True
    return False
