"""The files that turn a set of shards into a dataset."""

import itertools
import json
from collections.abc import Callable, Iterator
from contextlib import suppress

from xxhash import xxh3_64

from shardprep.errors import JobError, MissingFileError
from shardprep.format.columns import packed_checksum
from shardprep.format.layout import CARD, MANIFEST, REJECTED, table_name
from shardprep.format.manifest import Manifest, is_unedited_card, pack_card, pack_manifest
from shardprep.format.shard_table import pack_shard_table
from shardprep.interface import Rejection
from shardprep.storage import Folder
from shardprep.write import output
from shardprep.write.edition import Edition
from shardprep.write.ledger import Ledger
from shardprep.write.plan import Terms

_COMPARED_AT_ONCE = 1 << 22


def finish(folder: Folder, terms: Terms, ledger: Ledger, before: Edition | None) -> Manifest:
    """Write what is missing or wrong, the manifest last. A finished dataset is left untouched.

    The manifest alone names the table, so an append is not there until that is replaced.
    """
    if not ledger.samples():
        cure = "\nMend or remove them. The dataset is as it was." if before else ""
        quoted = quote_rejections(folder, terms, ledger)
        raise JobError(f"no {'new ' if before else ''}input gave a sample.\n{quoted}{cure}")
    rows, counts, earlier = list(ledger.leading().values()), ledger.counts(), []
    if before:
        rows[:0] = map(before.table.row, range(len(before.table)))
        counts.update(before.manifest.counts)
        earlier = [*before.table.earlier, (before.manifest.fingerprint, len(before.table))]
    table, totals = pack_shard_table(rows, earlier), [row.totals for row in rows]
    manifest = Manifest(
        recipe=terms.recipe,
        recipe_version=terms.recipe_version,
        options=terms.options,
        facts=terms.facts,
        libraries=before.manifest.libraries if before else terms.libraries,
        compress=terms.compress,
        samples=sum(shard.samples for shard in totals),
        rejected=sum(shard.rejected for shard in totals),
        records=sum(shard.records for shard in totals),
        shards=sum(shard.samples > 0 for shard in totals),
        bytes=sum(shard.bytes for shard in totals),
        counts=dict(sorted(counts.items())),
        appends=terms.edition,
        job=terms.job,
        fingerprint=f"{packed_checksum(table):016x}",
        assets=terms.assets,
    )
    if before or not folder.has(MANIFEST):
        output.remove_beyond(folder, len(rows), terms.edition)
    _ensure_rejections(
        folder, lambda: itertools.chain(before.rejections() if before else (), ledger.rejections())
    )
    _ensure(folder, table_name(terms.edition), table)
    _ensure(folder, CARD, pack_card(manifest), replaceable=is_unedited_card)
    _ensure(folder, MANIFEST, pack_manifest(manifest))
    if terms.edition > 1:  # The last one stays, for a reader that is between manifest and table.
        folder.remove(table_name(terms.edition - 2))
    return manifest


def quote_rejections(folder: Folder, terms: Terms, ledger: Ledger) -> str:
    """The first few, for an error. All go to the file, unless a dataset or other parts own it."""
    first = [f"  {each.place}: {each.reason}" for each in itertools.islice(ledger.rejections(), 3)]
    if terms.edition or ledger.is_part:
        return "\n".join(first)
    _ensure_rejections(folder, ledger.rejections)
    return "\n".join([*first, f"{folder.label(REJECTED)} lists every rejection."])


def _ensure_rejections(folder: Folder, rejections: Callable[[], Iterator[Rejection]]) -> None:
    if (size := folder.size(REJECTED)) is not None:
        stored, wanted = xxh3_64(), xxh3_64()
        for start in range(0, size, _COMPARED_AT_ONCE):
            stored.update(folder.read_range(REJECTED, start, min(size, start + _COMPARED_AT_ONCE)))
        for line in map(_line_of, rejections()):
            wanted.update(line)
        if stored.digest() == wanted.digest():
            return
    with folder.create(REJECTED) as sink:
        for line in map(_line_of, rejections()):
            sink.write(line)


def _line_of(rejection: Rejection) -> bytes:
    return json.dumps({"source": rejection.place, "reason": rejection.reason}).encode() + b"\n"


def _ensure(
    folder: Folder,
    name: str,
    content: bytes,
    replaceable: Callable[[bytes], bool] = lambda stored: True,
) -> None:
    with suppress(MissingFileError):
        if (stored := folder.read(name)) == content or not replaceable(stored):
            return
    folder.write(name, content)
