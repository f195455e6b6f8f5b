"""A list of inputs held as compressed pages, which cost about 20 bytes an input."""

import json
import zlib
from collections.abc import Iterator, Sequence

from xxhash import xxh3_128

from shardprep.interface import FileStamp, Input

PAGE_INPUTS = 512


class PageWriter:
    def __init__(self) -> None:
        self.pages: list[bytes] = []
        # Apart, because a copy of a corpus has other times but must give the same dataset.
        self.content_digest = xxh3_128()
        self.times_digest = xxh3_128()

    def add_page(self, inputs: Sequence[Input]) -> None:
        rows = [
            (*item[:3], [stamp[:2] for stamp in item.files], item.payload, item.problem)
            for item in inputs
        ]
        content = json.dumps(rows).encode()
        times = json.dumps([stamp.modified_ns for item in inputs for stamp in item.files]).encode()
        self.content_digest.update(content)
        self.times_digest.update(times)
        self.pages.append(zlib.compress(content + b"\n" + times, 1))


class PagedInputs:
    def __init__(self, pages: Sequence[bytes]) -> None:
        self.pages = pages
        self._open: tuple[int, list[Input]] = (-1, [])

    def __getitem__(self, position: int) -> Input:
        number, place = divmod(position, PAGE_INPUTS)
        if self._open[0] != number:
            self._open = (number, list(_unpack(self.pages[number])))
        return self._open[1][place]


def _unpack(page: bytes) -> Iterator[Input]:
    content, times = map(json.loads, zlib.decompress(page).split(b"\n"))
    next_time = iter(times).__next__
    for input_id, source, weight, files, payload, problem in content:
        stamps = tuple(FileStamp(path, size, next_time()) for path, size in files)
        yield Input(input_id, source, weight, stamps, payload, problem)
