"""How a plan keeps its inputs: as pages of JSON, which its digests cover."""

import itertools
import json
import zlib
from array import array
from bisect import bisect_right
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from xxhash import xxh3_128

from shardprep.format.layout import damaged
from shardprep.interface import FileStamp, Input, InputRun
from shardprep.storage import OpenFile, Sink
from shardprep.write.spill import Spill

PAGE_INPUTS = 512
_COPIED_AT_ONCE = 1 << 20
_to_json = json.JSONEncoder().encode


class PackedInputs(NamedTuple):
    """Consecutive inputs, each serialised apart, so that they can join any page at little cost."""

    contents: list[str]
    times: list[str]
    """The modification times of each input's files, with commas between them."""
    weights: "array[int]"
    ids: list[str | None]
    """An input with a problem takes no id, and weighs nothing."""
    rows: list[int | None]

    @classmethod
    def of(cls, inputs: Sequence[Input]) -> "PackedInputs":
        return cls(
            [
                _to_json((*item[:3], [each[:2] for each in item.files], *item[4:]))
                for item in inputs
            ],
            [_times_of(item.files) for item in inputs],
            array("q", [0 if item.problem else int(item.weight) for item in inputs]),
            [item.id if item.problem is None else None for item in inputs],
            [item.row for item in inputs],
        )

    def renumbered(self, first_row: int) -> "PackedInputs":
        """Return the inputs with this added to their row numbers, and to the ids made of those."""
        contents, ids, rows = list(self.contents), list(self.ids), list(self.rows)
        for at, row in enumerate(self.rows if first_row else ()):
            if row is not None:
                rows[at] = row + first_row
                new, digits = str(row + first_row), len(str(row))
                # The id is the first item of an input's JSON, and the row is the last.
                contents[at] = f'["{new}{contents[at][2 + digits : -1 - digits]}{new}]'
                if (own := ids[at]) is not None:
                    ids[at] = new + own[digits:]
        return self._replace(contents=contents, ids=ids, rows=rows)


Scanned = Input | InputRun | PackedInputs
Page = list[Input] | InputRun | PackedInputs


def _times_of(files: Sequence[FileStamp]) -> str:
    if len(files) == 1 and type(files[0].modified_ns) is int:
        return str(files[0].modified_ns)
    return _to_json([stamp.modified_ns for stamp in files])[1:-1]


class PagedInputs:
    """A list of inputs that is kept in a file, as compressed pages of about 20 bytes an input.

    `bounds` are the offsets of the pages in `file`, and of their end. A page has `PAGE_INPUTS`,
    unless some are runs: then `starts` has the position of each page's first input.
    """

    def __init__(
        self, file: OpenFile, bounds: Sequence[int], label: str, starts: Sequence[int] | None = None
    ) -> None:
        self.starts = starts
        self._file = file
        self.bounds = bounds
        self._label = label
        self._open: tuple[int, list[Input]] = (-1, [])

    def __getitem__(self, position: int) -> Input:
        number, place = divmod(position, PAGE_INPUTS)
        if self.starts is not None:
            number = bisect_right(self.starts, position) - 1
            place = position - self.starts[number]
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
        except (zlib.error, LookupError, ValueError, TypeError) as error:
            raise damaged(self._label, "a page of its inputs cannot be read") from error


class PageWriter:
    """A builder of `PagedInputs` in a temporary file, which hashes them on the way."""

    def __init__(self) -> None:
        self._spill = Spill()
        self._bounds = array("q", [0])
        self._starts = array("q")
        self._contents: list[str] = []
        self._times: list[str] = []
        self.count = 0
        self.inputs = PagedInputs(self._spill, self._bounds, "the list of inputs")
        # Apart, because a copy of a corpus has other times but must give the same dataset.
        self.content_digest = xxh3_128()
        self.times_digest = xxh3_128()

    def add(self, inputs: PackedInputs | InputRun) -> None:
        """Add inputs, of which the last may wait for `end_page`. A run is a page of its own."""
        if isinstance(inputs, InputRun):
            self.end_page()
            self.inputs.starts = self._starts
            listed = {**inputs._asdict(), "files": [stamp[:2] for stamp in inputs.files]}
            self._write(self.count, _to_json(listed), _times_of(inputs.files))
            self.count += inputs.rows
            return
        self._contents += inputs.contents
        self._times += inputs.times
        self.count += len(inputs.contents)
        while len(self._contents) >= PAGE_INPUTS:
            self.end_page()

    def add_page(self, page: Page) -> None:
        self.add(PackedInputs.of(page) if isinstance(page, list) else page)
        self.end_page()

    def end_page(self) -> None:
        if self._contents:
            content = f"[{', '.join(self._contents[:PAGE_INPUTS])}]"
            times = ", ".join(filter(None, self._times[:PAGE_INPUTS]))
            self._write(self.count - len(self._contents), content, times)
            del self._contents[:PAGE_INPUTS], self._times[:PAGE_INPUTS]

    def _write(self, first: int, listed: str, listed_times: str) -> None:
        content, times = listed.encode(), f"[{listed_times}]".encode()
        self.content_digest.update(content)
        self.times_digest.update(times)
        self._spill.add(zlib.compress(content + b"\n" + times, 1))
        self._starts.append(first)
        self._bounds.append(self._spill.size)


def pages_of(inputs: Iterator[Scanned]) -> Generator[Page, None, None]:
    """Group single inputs into pages. Runs and packed inputs pass as they are."""
    page: list[Input] = []
    for item in inputs:
        if isinstance(item, (InputRun, PackedInputs)):
            yield from (page, item) if page else (item,)
            page = []
            continue
        page.append(item)
        if len(page) == PAGE_INPUTS:
            yield page
            page = []
    if page:
        yield page


def each_input(inputs: Iterable[Scanned]) -> Iterator[Input]:
    """Yield the inputs one by one, those of runs and packed ones too."""
    for item in inputs:
        if isinstance(item, InputRun):
            yield from map(item.input, range(item.rows))
        elif isinstance(item, PackedInputs):
            lists = (", ".join(filter(None, each)) for each in (item.contents, item.times))
            yield from _parse(*(json.loads(f"[{each}]") for each in lists))
        else:
            yield item


def _unpack(page: bytes) -> Iterator[Input]:
    return _parse(*map(json.loads, zlib.decompress(page).split(b"\n")))


def _parse(content: Any, times: list[int]) -> Iterator[Input]:
    next_time = iter(times).__next__
    if isinstance(content, dict):
        files = tuple(FileStamp(path, size, next_time()) for path, size in content["files"])
        yield from each_input([InputRun(**{**content, "files": files})])
        return
    for input_id, source, weight, files, *rest in content:
        stamps = tuple(FileStamp(path, size, next_time()) for path, size in files)
        yield Input(input_id, source, weight, stamps, *rest)
