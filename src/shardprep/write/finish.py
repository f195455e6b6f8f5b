"""The files that turn a set of shards into a dataset."""

import itertools
import json
from collections.abc import Iterator

from shardprep.errors import JobError
from shardprep.format.card import is_unedited_card, pack_card
from shardprep.format.columns import packed_checksum
from shardprep.format.layout import CARD, MANIFEST, REJECTED, SHARD_TABLE
from shardprep.format.manifest import Manifest, pack_manifest
from shardprep.format.shard_table import pack_shard_table
from shardprep.storage import LocalFolder
from shardprep.write.ledger import Ledger
from shardprep.write.plan import Terms


def finish(folder: LocalFolder, terms: Terms, ledger: Ledger) -> Manifest:
    """Write what is missing or wrong, the manifest last. A finished dataset is left untouched."""
    write_rejections(folder, ledger)
    totals = [entry.totals for entry in ledger.leading()]
    if not any(shard.samples for shard in totals):
        raise JobError(f"no input gave a sample.\n{quote_rejections(folder, ledger)}")
    table = pack_shard_table([(entry.totals, entry.index_checksum) for entry in ledger.leading()])
    manifest = Manifest(
        recipe=terms.recipe,
        recipe_version=terms.recipe_version,
        options=terms.options,
        facts=terms.facts,
        libraries=terms.libraries,
        compress=terms.compress,
        samples=sum(shard.samples for shard in totals),
        rejected=ledger.rejected,
        records=sum(shard.records for shard in totals),
        shards=sum(shard.samples > 0 for shard in totals),
        bytes=sum(shard.bytes for shard in totals),
        counts=ledger.counts(),
        job=terms.job,
        fingerprint=f"{packed_checksum(table):016x}",
    )
    _ensure(folder, SHARD_TABLE, table)
    if not folder.has(CARD) or is_unedited_card(folder.read(CARD)):
        _ensure(folder, CARD, pack_card(manifest))
    _ensure(folder, MANIFEST, pack_manifest(manifest))
    return manifest


def write_rejections(folder: LocalFolder, ledger: Ledger) -> None:
    if not _lists_rejections(folder, ledger):
        with folder.create(REJECTED) as sink:
            for line in _rejection_lines(ledger):
                sink.write(line)


def quote_rejections(folder: LocalFolder, ledger: Ledger) -> str:
    """The first few, for an error message."""
    first = [f"  {each.place}: {each.reason}" for each in itertools.islice(ledger.rejections(), 3)]
    return "\n".join([*first, f"{folder.label(REJECTED)} lists every rejection."])


def _lists_rejections(folder: LocalFolder, ledger: Ledger) -> bool:
    if not folder.has(REJECTED):
        return False
    file, offset = folder.open(REJECTED), 0
    for line in _rejection_lines(ledger):
        if file.read(offset, len(line)) != line:
            return False
        offset += len(line)
    return offset == folder.size(REJECTED)


def _rejection_lines(ledger: Ledger) -> Iterator[bytes]:
    for rejection in ledger.rejections():
        yield json.dumps({"source": rejection.place, "reason": rejection.reason}).encode() + b"\n"


def _ensure(folder: LocalFolder, name: str, content: bytes) -> None:
    if not folder.has(name) or folder.read(name) != content:
        folder.write(name, content)
