"""`--part I/N`: a range of a plan's shards, and the receipt that it leaves for `prep merge`."""

import re
from dataclasses import replace
from typing import NamedTuple

from shardprep.format.columns import ColumnFile, pack_columns
from shardprep.format.layout import INDEX_FOLDER, index_name, shard_number
from shardprep.storage import WORK, Folder
from shardprep.storage.threads import map_requests
from shardprep.write.plan import Plan, Terms, terms_in, write_plan
from shardprep.write.settings import Part

_RECEIPT = re.compile(r"part-([0-9]{1,9})-of-([0-9]{1,9})\.idx")


class Receipt(NamedTuple):
    """Written as a part begins. Its shards' indexes say how far it got."""

    terms: Terms
    max_rejects: int | str | None
    replaces: str | None = None
    """The fingerprint of the dataset that an --overwrite was begun on."""


def write_receipt(folder: Folder, part: Part, receipt: Receipt) -> None:
    header = {**receipt._asdict(), "terms": vars(receipt.terms)}
    folder.write(part.receipt, pack_columns(header, {}))


def begun_parts(folder: Folder) -> list[Part]:
    matches = map(_RECEIPT.fullmatch, folder.names(WORK))
    return sorted(Part(int(match[1]), int(match[2])) for match in matches if match)


def read_receipts(folder: Folder) -> dict[Part, Receipt]:
    def read(part: Part) -> Receipt:
        file = ColumnFile(folder, part.receipt)
        return Receipt(terms_in(file), *map(file.header.get, Receipt._fields[1:]))

    parts = begun_parts(folder)
    return dict(zip(parts, map_requests(folder, read, parts), strict=True))


def remove_receipts(folder: Folder, only: list[Part] | None = None) -> None:
    parts = begun_parts(folder) if only is None else only
    list(map_requests(folder, folder.remove, (part.receipt for part in parts)))


def drop_stale_shards(folder: Folder, plan: Plan, part: Part | None) -> None:
    """Of a displaced plan's shards, keep only those that one of its own parts has taken up."""
    if not plan.displaced:
        return
    stale = set(part.of(plan.shards) if part else plan.shards)
    stale &= set(map(shard_number, folder.names(INDEX_FOLDER)))
    for other, receipt in read_receipts(folder).items():
        if receipt.terms == plan.terms:
            stale.difference_update(other.of(plan.shards))
    list(map_requests(folder, folder.remove, map(index_name, stale)))
    if not part:
        write_plan(folder, replace(plan, displaced=False))
