"""`--overwrite` on a disk: the old dataset stays whole until the new one is."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from shardprep.errors import DatasetError
from shardprep.format.layout import CARD, INDEX_FOLDER, MANIFEST, PLAN, REJECTED, shard_number
from shardprep.format.manifest import has_manifest, read_manifest
from shardprep.storage import WORK, Folder, LocalFolder
from shardprep.write.output import remove_dataset
from shardprep.write.parts import remove_receipts


class Staging(LocalFolder):
    """Its shards go by another extension, or a search for tar files would find both datasets."""

    def __init__(self, out: LocalFolder) -> None:
        super().__init__(out.address(f"{WORK}/next"), out.label(f"{WORK}/next"), out.work)
        self.out = out

    def address(self, name: str) -> str:
        return super().address(name.replace(".tar", ".shard"))

    def names(self, inside: str = "") -> list[str]:
        return [name.replace(".shard", ".tar") for name in super().names(inside)]

    def remove_if_unused(self) -> None:
        self.remove_if_empty(INDEX_FOLDER)
        self.remove_if_empty()


def unfinished(staging: Staging | None) -> list[str]:
    """A warning, if there is reason for one."""
    if not staging or not staging.has(PLAN):
        return []
    return [
        f"{staging.label()} holds an unfinished --overwrite.\n"
        "Run that command again to finish it, or delete that folder to free its space."
    ]


def fingerprint_in(out: Folder) -> str | None:
    try:
        return read_manifest(out).fingerprint
    except DatasetError:
        return None


def swap_has_begun(staging: Staging, out: LocalFolder) -> bool:
    return has_manifest(staging) and not out.has(MANIFEST)


def swap_in(staging: Staging, out: LocalFolder) -> None:
    """Replace the old dataset with the staged one. If this is cut short, it can be run again."""
    with _signals_held():
        if staging.has(PLAN):
            remove_dataset(out)
            staging.move(PLAN, out, PLAN)
        remove_receipts(staging)  # Not before, or a merge that was cut short could not go on.
        if out.has(CARD):
            staging.remove(CARD)
        indexes = [f"{INDEX_FOLDER}/{name}" for name in staging.names(INDEX_FOLDER)]
        shards = [name for name in staging.names() if shard_number(name) is not None]
        for name in (*shards, *indexes, REJECTED, CARD, MANIFEST):
            if staging.has(name):
                staging.move(name, out, name)
        staging.remove_if_unused()


@contextmanager
def _signals_held() -> Iterator[None]:
    """Put off Ctrl-C and `kill`, which would otherwise leave neither dataset readable."""
    received: list[int] = []
    try:
        handlers = {
            number: signal.signal(number, lambda caught, _: received.append(caught))
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        }
    except ValueError:  # Only the main thread may set handlers, and only it is interrupted.
        handlers = {}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for caught in received:
            signal.raise_signal(caught)
