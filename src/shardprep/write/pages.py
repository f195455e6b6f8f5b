"""A list of inputs, kept in a file as compressed pages of about 20 bytes an input."""

import itertools
import json
import zlib
from array import array
from collections.abc import Iterator, Sequence

from xxhash import xxh3_128

from shardprep.format.layout import damaged
from shardprep.interface import FileStamp, Input
from shardprep.storage import OpenFile, Sink
from shardprep.write.spill import Spill

PAGE_INPUTS = 512
_COPIED_AT_ONCE = 1 << 20


class PagedInputs:
    """`bounds` are the offsets of the pages in `file`, and of their end."""

    def __init__(self, file: OpenFile, bounds: Sequence[int], label: str) -> None:
        self._file = file
        self.bounds = bounds
        self._label = label
        self._open: tuple[int, list[Input]] = (-1, [])

    def __getitem__(self, position: int) -> Input:
        number, place = divmod(position, PAGE_INPUTS)
        if self._open[0] != number:
            self._open = (number, self._page(number))
        return self._open[1][place]

    def __iter__(self) -> Iterator[Input]:
        return itertools.chain.from_iterable(map(self._page, range(len(self.bounds) - 1)))

    def copy_to(self, sink: Sink) -> None:
        for start in range(self.bounds[0], self.bounds[-1], _COPIED_AT_ONCE):
            sink.write(self._file.read(start, min(_COPIED_AT_ONCE, self.bounds[-1] - start)))

    def _page(self, number: int) -> list[Input]:
        start, stop = self.bounds[number : number + 2]
        try:
            return list(_unpack(self._file.read(start, stop - start)))
        except (zlib.error, ValueError, TypeError) as error:
            raise damaged(self._label, "a page of its inputs cannot be read") from error


class PageWriter:
    def __init__(self) -> None:
        self._spill = Spill()
        self._bounds = array("q", [0])
        self.inputs = PagedInputs(self._spill, self._bounds, "the list of inputs")
        # Apart, because a copy of a corpus has other times but must give the same dataset.
        self.content_digest = xxh3_128()
        self.times_digest = xxh3_128()

    def add_page(self, inputs: Sequence[Input]) -> None:
        rows = [(*item[:3], [stamp[:2] for stamp in item.files], *item[4:]) for item in inputs]
        content = json.dumps(rows).encode()
        times = json.dumps([stamp.modified_ns for item in inputs for stamp in item.files]).encode()
        self.content_digest.update(content)
        self.times_digest.update(times)
        self._spill.add(zlib.compress(content + b"\n" + times, 1))
        self._bounds.append(self._spill.size)


def pages_of(inputs: Iterator[Input]) -> Iterator[list[Input]]:
    return iter(lambda: list(itertools.islice(inputs, PAGE_INPUTS)), [])


def _unpack(page: bytes) -> Iterator[Input]:
    content, times = map(json.loads, zlib.decompress(page).split(b"\n"))
    next_time = iter(times).__next__
    for input_id, source, weight, files, *rest in content:
        stamps = tuple(FileStamp(path, size, next_time()) for path, size in files)
        yield Input(input_id, source, weight, stamps, *rest)
