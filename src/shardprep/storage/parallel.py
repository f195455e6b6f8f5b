"""Many small requests at once, where one after another would take hours."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from shardprep.storage.folder import Folder

Item = TypeVar("Item")
Result = TypeVar("Result")

_IN_FLIGHT = 32


def map_requests(
    folder: Folder, request: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """`map`, on threads if the folder is remote."""
    if not folder.remote:
        yield from map(request, items)
        return
    rest = iter(items)
    while batch := list(itertools.islice(rest, 8 * _IN_FLIGHT)):
        with ThreadPoolExecutor(_IN_FLIGHT) as pool:
            results = list(pool.map(request, batch))
        yield from results
