"""Listing what lies under a URL, in the order of the paths."""

import heapq
from collections.abc import Iterator

from shardprep.errors import MissingFileError, StorageError
from shardprep.storage.connection import Connection
from shardprep.storage.folder import FOLDER, FileStat

ListEntry = tuple[str, FileStat]

PAGE = 1000
_DEEPEST = 64  # Ends a circle of links, as on SFTP.


def entries(connection: Connection, folder: str) -> Iterator[ListEntry]:
    """List one level in no set order, or nothing if it is absent. Folders' names end in `/`."""
    if connection.client().is_s3:
        yield from (entry for entry in _level(connection, folder) if entry[0])
        return
    try:
        yield from connection.ask("entries", folder)
    except MissingFileError:
        return


def files_under(connection: Connection, folder: str) -> Iterator[ListEntry]:
    """List every file below a folder, sorted by its relative path."""
    if connection.client().is_s3:
        unordered = connection.client().in_directory_bucket(folder)
        found = (_keys_sorted_in_memory if unordered else _sorted_keys)(connection, folder, "")
        return (entry for entry in found if entry[0] and not entry[0].endswith("/"))
    return _walk(connection, folder.rstrip("/") + "/" if folder else "", "")


def _walk(connection: Connection, folder: str, prefix: str) -> Iterator[ListEntry]:
    if prefix.count("/") > _DEEPEST:
        raise StorageError(f"{connection.label(folder + prefix)} is too deep.\nCheck its links.")
    for name, stat in sorted(entries(connection, folder + prefix)):
        if stat.is_folder:
            yield from _walk(connection, folder, prefix + name)
        else:
            yield prefix + name, stat


def _pages(
    connection: Connection, folder: str, prefix: str, *, deep: bool = True
) -> Iterator[tuple[list[ListEntry], bool]]:
    """Yield each page of the keys that start with `prefix`, and whether more follow."""
    after: dict[str, str] = {}
    while True:
        try:
            page, after = connection.ask("page", folder, prefix, deep, PAGE, after)
        except MissingFileError:
            if after:
                raise
            after, page = {}, []
        yield page, bool(after)
        if not after:
            return


def _level(connection: Connection, folder: str) -> Iterator[ListEntry]:
    """List one level of a bucket.

    Servers disagree on how to go on after a folder, so further pages come from all the keys.
    """
    page, more = next(_pages(connection, folder, "", deep=False))
    yield from page
    seen = {name for name, _ in page}
    for page, _ in _pages(connection, folder, "") if more else ():
        for key, stat in page:
            name, slash, _ = key.partition("/")
            if name + slash not in seen:
                seen.add(name + slash)
                yield name + slash, FOLDER if slash else stat


def _keys_sorted_in_memory(connection: Connection, folder: str, prefix: str) -> Iterator[ListEntry]:
    yield from sorted(entry for page, _ in _pages(connection, folder, prefix) for entry in page)


def _sorted_keys(connection: Connection, folder: str, prefix: str) -> Iterator[ListEntry]:
    """List the keys in S3's order, a page at a time, whichever order the server has.

    S3 lists `a.jpg` before `a/b.jpg`, and servers with real folders, like SeaweedFS, after it.
    So where a page ends inside a folder, the keys that such a server still owes are asked for.
    """
    done, waiting = "", list[ListEntry]()
    asked: list[str] = []
    taken_early: tuple[str, ...] = ()
    for page, more in _pages(connection, folder, prefix):
        if any("" < key <= done and not key.startswith(taken_early) for key, _ in page):
            raise StorageError(
                f"{connection.label(folder)} is on a server that lists its files in no order.\n"
                "Name them in a manifest."
            )
        waiting = sorted(waiting + [entry for entry in page if entry[0] > done])
        if not more or not page:
            continue
        last = page[-1][0]
        outer = [last[:at] for at in range(len(prefix), len(last)) if last[at] == "/"]
        owed = [
            (key, stat)
            for name in outer
            if name not in asked
            for key, stat in _before_folder(connection, folder, name)
            if key > done and not any(other.startswith(key) for other, _ in page)
        ]
        asked, taken_early = outer, taken_early + tuple(key for key, _ in owed)
        streams = (
            _sorted_keys(connection, folder, key) if stat.is_folder else [(key, stat)]
            for key, stat in owed
        )
        for entry in heapq.merge([entry for entry in waiting if entry[0] <= last], *streams):
            done = entry[0]
            yield entry
        waiting = [entry for entry in waiting if entry[0] > last]
    yield from waiting


def _before_folder(connection: Connection, folder: str, name: str) -> list[ListEntry]:
    """List what lies beside the folder `name`, starts with it and sorts before it."""
    page, more = next(_pages(connection, folder, name, deep=False))
    if more and not any(key > name + "/" for key, _ in page):  # Too many, so list them by prefix.
        return [(name + chr(code), FOLDER) for code in range(ord(" "), ord("/"))]
    return [entry for entry in page if entry[0] < name + "/"]
