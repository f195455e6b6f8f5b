"""The plan: every input, and the shard that it goes to.

A plan fixes a job before any work starts, so the shards are the same whatever the engine, the
workers or the interruptions. It is made and read in memory that does not grow with the inputs.
"""

import dataclasses
import itertools
import json
import math
import sys
import zlib
from array import array
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest, xxh3_128, xxh3_128_digest

from shardprep.errors import SourceError
from shardprep.format import compression
from shardprep.format.assets import assets_checksum
from shardprep.format.columns import ColumnFile, pack_columns
from shardprep.format.layout import damaged, plan_name
from shardprep.format.manifest import Count
from shardprep.format.members import encode_id
from shardprep.interface import FileStamp, Input, InputRun, Recipe, Survey
from shardprep.storage import Folder, OpenFile, Sink
from shardprep.write.settings import Settings
from shardprep.write.spill import HashLog, Spill

IN_THE_DATASET = -1
"""This stands in for the position of an input that came with an earlier job."""
_MOST_SHARDS = 10**8
_NOT_A_JOB = "it does not describe a job"
_ALWAYS_IN_THE_DIGEST = ("mark", "edition", "first_shard", "first_line")
_WEIGHT_BYTES_AT_ONCE = 1 << 19
LARGEST_DEFAULT_SHARD = 256_000_000
_SMALLEST_DEFAULT_SHARD = 256_000
PAGE_INPUTS = 512
_COPIED_AT_ONCE = 1 << 20

_Checked = TypeVar("_Checked")


@dataclasses.dataclass(frozen=True)
class JobSpec:
    """Everything that decides a job's bytes.

    The fields are stored by name and hashed into `digest`, so none can be renamed.
    """

    recipe: str
    recipe_version: int
    numbered: Any  # A user's recipe may have given any true or false value.
    options: dict[str, Any]
    facts: dict[str, Any]
    shard_size: int | None
    limit: int | None
    compress: compression.Compression
    inputs_digest: str
    times_digest: str
    """A digest of the modification times of the inputs' files."""
    libraries: dict[str, Any]
    mark: Any = None
    """The watermark: how far the job read in a source whose rows are counted."""
    edition: Count = 0
    """The job's number. The one that makes a dataset is 0, and each append is one more."""
    first_shard: Annotated[int, msgspec.Meta(ge=0, le=_MOST_SHARDS)] = 0
    first_line: Count = 0
    """How many lines earlier jobs have read, if this one continues a file that has grown."""
    assets: str = ""
    """The checksum of the scan's assets. They shape no sample, so they are no part of `digest`."""

    @property
    def digest(self) -> str:
        """The job's identity, which is the same for a copy of the source and on any machine.

        A field that is added later counts only away from its default, so stored digests hold.
        """
        lasting = {**vars(self), "times_digest": None, "libraries": None, "mark": None}
        for field in dataclasses.fields(self):
            if lasting[field.name] == field.default and field.name not in _ALWAYS_IN_THE_DIGEST:
                del lasting[field.name]
        lasting.pop("assets", None)
        return xxh3_64_hexdigest(json.dumps(lasting, sort_keys=True).encode())


@dataclasses.dataclass(frozen=True)
class Plan:
    """A job's spec and its inputs, cut into shards."""

    spec: JobSpec
    weight: int
    """The bytes that the scan expects all the shards to take."""
    bounds: NDArray[np.int64]
    """The first input of each shard, and then the count of inputs."""
    duplicates: NDArray[np.int64]
    """Two rows: the inputs that repeat an id, in order, and the inputs that had it first."""
    paged: "PagedInputs"
    source_stamp: str | None = None
    """If the source is one file, its size and time, by which a later part can trust this plan."""
    displaced: bool = False
    """Whether the folder may hold older shards that look like this plan's."""
    overwriting: bool = False
    """Whether an --overwrite wrote it. Only then does another --overwrite resume it."""

    @property
    def shards(self) -> range:
        return range(self.spec.first_shard, self.spec.first_shard + len(self.bounds) - 1)

    @property
    def input_count(self) -> int:
        return int(self.bounds[-1])

    def inputs_in(self, shards: range) -> range:
        """Return the positions of the inputs in a range of shards."""
        first = self.spec.first_shard
        return range(self.bounds.item(shards.start - first), self.bounds.item(shards.stop - first))

    def shard_inputs(self, number: int) -> list[Input]:
        """Return a shard's inputs. One that repeats an id has that as its `problem`."""
        positions = self.inputs_in(range(number, number + 1))
        inputs = [self.paged[position] for position in positions]
        low, high = self.duplicates[0].searchsorted([positions.start, positions.stop])
        for first, repeat in sorted(self.duplicates[::-1, low:high].T.tolist()):
            item = inputs[repeat - positions.start]
            owner = (
                "a sample of the dataset" if first == IN_THE_DATASET else self.paged[first].source
            )
            problem = f"its id {item.id!r} is already that of {owner}"
            inputs[repeat - positions.start] = item._replace(problem=problem)
        return inputs

    def inputs(self) -> Iterator[Input]:
        return iter(self.paged)


def scan_inputs(
    recipe: Recipe, source: str, settings: Settings, survey: Survey, on_count: Callable[[int], None]
) -> Generator[Input | InputRun, None, None]:
    """Yield the recipe's inputs up to `--limit`, and call `on_count` as their number grows.

    A source with no input raises SourceError, unless it is a counted file that has not grown.
    """
    survey.limit, survey.shard_size = settings.limit, settings.shard_bytes()
    survey.input_timeout = settings.input_timeout + recipe.seconds_of_waiting
    most, count = min(settings.limit or sys.maxsize, sys.maxsize), 0
    for page in pages_of(itertools.islice(recipe.scan(source, survey), most)):
        taken = [page.part(0, most - count)] if isinstance(page, InputRun) else page[: most - count]
        count += min(page.rows if isinstance(page, InputRun) else len(page), most - count)
        on_count(count)
        yield from taken
        if count == most:
            break
    if not count and not (recipe.numbered and survey.earlier):
        raise SourceError(f"{source} holds no input for prep {recipe.name}.\nCheck the path.")


def make_plan(
    recipe: Recipe,
    inputs: Iterator[Input | InputRun],
    settings: Settings,
    survey: Survey,
    ids: "IdSet | None" = None,
) -> Plan:
    """Store the inputs and cut them into shards. `ids` has those that a dataset already holds."""
    writer, weights, total, ids = PageWriter(), Spill(), 0, ids or IdSet()
    # Shards are cut between units, and a run is one unit however many inputs it holds.
    run_units, run_rows = array("q"), array("q")
    for page in pages_of(_split_runs(inputs, settings.shard_bytes() or LARGEST_DEFAULT_SHARD)):
        if isinstance(page, InputRun):
            own = np.array([page.weight * page.rows], np.int64)
            run_units.append(weights.size // own.itemsize)
            run_rows.append(page.rows)
            with_ids = map(page.input, range(page.rows if page.ids else 0))  # Numbers never repeat.
        else:
            own = np.array([0 if item.problem else item.weight for item in page], np.int64)
            with_ids = iter(page)
        for position, item in enumerate(with_ids, writer.count):
            if item.problem is None:
                ids.add(item.id, position)
        writer.add_page(page)
        weights.add(own.tobytes())
        total += int(own.sum())
    spec = JobSpec(
        **spec_before_scan(recipe, settings),
        facts=json.loads(json.dumps(survey.facts)),
        inputs_digest=writer.content_digest.hexdigest(),
        times_digest=writer.times_digest.hexdigest(),
        mark=json.loads(json.dumps(survey.mark)),
        assets=assets_checksum(survey.assets),
    )
    chunks = (
        np.frombuffer(weights.read(start, _WEIGHT_BYTES_AT_ONCE), np.int64)
        for start in range(0, weights.size, _WEIGHT_BYTES_AT_ONCE)
    )
    units = cut_shards(chunks, total, spec.shard_size)
    further = np.cumsum([0, *(rows - 1 for rows in run_rows)])
    bounds = units + further[np.searchsorted(np.array(run_units, np.int64), units)]
    return Plan(spec, total, bounds, ids.duplicates(), writer.inputs)


def _split_runs(inputs: Iterator[Input | InputRun], most: int) -> Iterator[Input | InputRun]:
    """Cut each run that weighs more than a shard into even parts. Each rereads its start."""
    for item in inputs:
        if isinstance(item, InputRun) and (parts := item.weight * item.rows // most) > 1:
            step = -(-item.rows // parts)
            yield from (item.part(start, start + step) for start in range(0, item.rows, step))
        else:
            yield item


def each_input(inputs: Iterable[Input | InputRun]) -> Iterator[Input]:
    """Yield the inputs one by one, those of runs too."""
    for item in inputs:
        if isinstance(item, InputRun):
            yield from map(item.input, range(item.rows))
        else:
            yield item


def spec_before_scan(recipe: Recipe, settings: Settings) -> dict[str, Any]:
    """Return the fields of a `JobSpec` that are known before the scan."""
    return {
        "recipe": recipe.name,
        "recipe_version": recipe.version,
        "numbered": recipe.numbered,
        "options": recipe.options(),
        "shard_size": settings.shard_bytes(),
        "limit": settings.limit,
        "compress": settings.compress,
        "libraries": libraries_of(recipe, settings),
    }


def libraries_of(recipe: Recipe, settings: Settings) -> dict[str, str]:
    """Return the versions of the libraries that shape the shards' bytes."""
    compressor = compression.library_versions() if settings.compress == "zstd" else {}
    return recipe.libraries() | compressor


def default_shard_size(total: int) -> int:
    """Return a size that gives a small corpus shards for every core, whatever `--workers` is.

    Size and count both grow with the root of the corpus: 1 GB makes 63 shards of 16 MB.
    """
    balanced = math.isqrt(total * _SMALLEST_DEFAULT_SHARD)
    return min(LARGEST_DEFAULT_SHARD, max(_SMALLEST_DEFAULT_SHARD, balanced))


def cut_shards(
    weights: Iterable[NDArray[np.int64]], total: int, shard_size: int | None
) -> NDArray[np.int64]:
    """Return the first input of each shard, and then the number of inputs.

    The shards weigh about the same. `weights` come in pieces, and add up to `total`.
    """
    count = min(total, -(-total // (shard_size or default_shard_size(total))))
    each = -(-total // count) if count else 1
    firsts, inputs, weight, last_shard = [], 0, 0, -1
    for piece in weights:
        shards = (weight + np.cumsum(piece) - piece) // each
        firsts.append(inputs + np.flatnonzero(np.diff(shards, prepend=last_shard)))
        inputs, weight, last_shard = inputs + len(piece), weight + int(piece.sum()), shards.item(-1)
    return np.concatenate([*firsts, [inputs]])


def write_plan(folder: Folder, plan: Plan) -> None:
    """Store a plan. The pages of inputs follow the columns, so they can be streamed."""
    header = {
        "terms": vars(plan.spec),
        "weight": plan.weight,
        "table": plan.source_stamp,
        "displaced": plan.displaced,
        "overwriting": plan.overwriting,
    }
    page_bounds = np.array(plan.paged.bounds) - plan.paged.bounds[0]
    columns = {"bounds": plan.bounds, "duplicates": plan.duplicates, "page_bounds": page_bounds}
    if plan.paged.starts is not None:
        columns["page_starts"] = np.array(plan.paged.starts)
    with folder.create(plan_name(plan.spec.edition)) as sink:
        sink.write(pack_columns(header, columns))
        plan.paged.copy_to(sink)


def read_plan(folder: Folder, job: int = 0) -> Plan:
    """Open a job's plan, whose inputs are read on demand. A bad file raises DatasetError."""
    file = ColumnFile(folder, plan_name(job))
    spec, header = spec_in(file), _validate(file, file.header, _Header)
    page_bounds = (file["page_bounds"] + file.end).tolist()
    starts = file["page_starts"].tolist() if "page_starts" in file.names else None
    return Plan(
        spec,
        header.weight,
        file["bounds"],
        file["duplicates"],
        PagedInputs(folder.open(plan_name(job)), page_bounds, file.label, starts),
        source_stamp=header.table,
        displaced=header.displaced,
        overwriting=header.overwriting,
    )


def read_spec(folder: Folder, job: int = 0) -> JobSpec:
    """Return a job's spec, reading only the header of its plan."""
    return spec_in(ColumnFile(folder, plan_name(job)))


def spec_in(file: ColumnFile) -> JobSpec:
    """Return the spec in the header of a plan or of a part's marker."""
    spec = _validate(file, file.header.get("terms"), JobSpec)
    # A field that this release does not know may have shaped the shards.
    file.require(file.header["terms"].keys() <= vars(spec).keys(), _NOT_A_JOB)
    return spec


class _Header(msgspec.Struct):
    """The entries of a plan's header, beside the spec."""

    weight: int
    table: str | None = None
    displaced: bool = False
    overwriting: bool = False


def _validate(file: ColumnFile, stored: object, kind: type[_Checked]) -> _Checked:
    try:
        return msgspec.convert(stored, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise damaged(file.label, _NOT_A_JOB) from error


class IdSet:
    """The ids that are taken, kept on disk to find the inputs that repeat one."""

    def __init__(self) -> None:
        self._log = HashLog("position")

    def add(self, input_id: str, position: int = IN_THE_DATASET) -> None:
        self._log.add(xxh3_128_digest(encode_id(input_id)), position)

    def duplicates(self) -> NDArray[np.int64]:
        """Return the repeats in the form of `Plan.duplicates`."""
        found = []
        for rows in self._log.batches():
            keys, positions = rows["key"], rows["position"]
            repeats = np.flatnonzero((keys[1:] == keys[:-1]) & (positions[1:] >= 0)) + 1
            found.append(
                np.stack([positions[repeats], positions[keys.searchsorted(keys[repeats])]])
            )
        pairs = np.concatenate(found, axis=1)
        return pairs[:, np.argsort(pairs[0])]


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
        self.count = 0
        self.inputs = PagedInputs(self._spill, self._bounds, "the list of inputs")
        # Apart, because a copy of a corpus has other times but must give the same dataset.
        self.content_digest = xxh3_128()
        self.times_digest = xxh3_128()

    def add_page(self, page: Sequence[Input] | InputRun) -> None:
        self._starts.append(self.count)
        listed: Any
        if isinstance(page, InputRun):
            self.inputs.starts = self._starts
            self.count += page.rows
            stamps = list(page.files)
            listed = {**page._asdict(), "files": [stamp[:2] for stamp in stamps]}
        else:
            self.count += len(page)
            stamps = [stamp for item in page for stamp in item.files]
            listed = [(*item[:3], [stamp[:2] for stamp in item.files], *item[4:]) for item in page]
        content = json.dumps(listed).encode()
        times = json.dumps([stamp.modified_ns for stamp in stamps]).encode()
        self.content_digest.update(content)
        self.times_digest.update(times)
        self._spill.add(zlib.compress(content + b"\n" + times, 1))
        self._bounds.append(self._spill.size)


def pages_of(inputs: Iterator[Input | InputRun]) -> Iterator[list[Input] | InputRun]:
    """Group inputs into pages. A run is a page of its own."""
    page: list[Input] = []
    for item in inputs:
        if isinstance(item, InputRun):
            yield from (page, item) if page else (item,)
            page = []
            continue
        page.append(item)
        if len(page) == PAGE_INPUTS:
            yield page
            page = []
    if page:
        yield page


def _unpack(page: bytes) -> Iterator[Input]:
    content, times = map(json.loads, zlib.decompress(page).split(b"\n"))
    next_time = iter(times).__next__
    if isinstance(content, dict):
        files = tuple(FileStamp(path, size, next_time()) for path, size in content["files"])
        yield from each_input([InputRun(**{**content, "files": files})])
        return
    for input_id, source, weight, files, *rest in content:
        stamps = tuple(FileStamp(path, size, next_time()) for path, size in files)
        yield Input(input_id, source, weight, stamps, *rest)
