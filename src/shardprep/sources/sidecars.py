"""The text that lies beside media files: pairing it with them, parsing it, and naming what is left.

The sidecars of `a.jpg` are `a.txt` or `a.jpg.txt`, and likewise `.caption`, `.cls` and `.json`.
"""

import codecs
import json
import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, TypeVar

from shardprep.errors import BadInputError
from shardprep.interface import Survey
from shardprep.interface.limits import Limits
from shardprep.sources.model import FileKind, Source
from shardprep.sources.tables.jsonl import check_depth
from shardprep.storage import join_path, redact

Item = TypeVar("Item")

KINDS = {"caption": "txt", "txt": "txt", "cls": "cls", "json": "json"}
"""What a row calls a sidecar, by its extension. Of two of one kind, the later here wins."""
TABLE_NAME = re.compile(
    r"\.(parquet|arrow|([ct]sv|jsonl?|ndjson)(\.(gz|zstd?|xz|bz2))?)$", re.IGNORECASE
)

_MOST_AHEAD = 10_000
_MOST_NAMED = 3
_NONE: Mapping[str, Any] = MappingProxyType({})
_NO_CAPTION = re.compile(
    r"(readme|licen[cs]e|copying|notice|citation|changelog|authors|requirements|robots)([._ -].*)?"
    r"|(dataset_infos?|dataset_dict|dataset-metadata|state|sizes)\.json|.*(md5|sha\d*)sums?\.txt",
    re.IGNORECASE,
)
_TRANSCRIPT = re.compile(r"(^|/)text$|\.lab$", re.IGNORECASE)
_IMG2DATASET = re.compile(r"((?:.*/)?[0-9]{5,})(\.tar|_stats\.json)")
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Paired(NamedTuple, Generic[Item]):
    """A listed file, and its sidecars by kind."""

    file: tuple[str, Item]
    sidecars: Mapping[str, tuple[str, Item]] = _NONE


def is_sidecar(path: str) -> bool:
    return path.rpartition(".")[2].lower() in KINDS and "." in path


def may_hold_text(path: str) -> bool:
    is_text = is_sidecar(path) or TABLE_NAME.search(path) or _TRANSCRIPT.search(path)
    return bool(is_text) and not _NO_CAPTION.fullmatch(path.rpartition("/")[2])


def pair_sidecars(listing: Iterable[tuple[str, Item]], kind: FileKind) -> Iterator[Paired[Item]]:
    """Give each file of a sorted listing its sidecars. One that no file takes comes by itself.

    All names that start with a file's stem sort together, so only those are held.
    """
    ahead: deque[tuple[str, str, tuple[str, Item]]] = deque()  # A stem, its bound, and the file.
    held: dict[str, dict[str, tuple[str, Item]]] = {}  # By stem, then by extension.
    taken: set[str] = set()

    def release(before: str | None) -> Iterator[Paired[Item]]:
        """Yield the files for which no sidecar can come at this path or after it."""
        while ahead and (before is None or before > ahead[0][1] or len(ahead) > _MOST_AHEAD):
            stem, _, file = ahead.popleft()
            if not held or kind.by_name(file[0]) is False:
                yield Paired(file)
                continue
            found = {
                KINDS[extension]: each[extension]
                for each in filter(None, (held.get(stem), held.get(file[0])))
                for extension in KINDS
                if extension in each
            }
            taken.update(path for path, _ in found.values())
            yield Paired(file, found)
        waiting = ahead[0][0] if ahead else before
        for stem in [each for each in held if waiting is None or waiting > f"{each}/"]:
            for sidecar in held.pop(stem).values():
                if sidecar[0] not in taken:
                    yield Paired(sidecar)
                taken.discard(sidecar[0])

    for file in listing:
        path = file[0]
        if held or len(ahead) > 1:
            yield from release(path)
        elif ahead and path > ahead[0][1]:  # The usual step in a folder without sidecars.
            yield Paired(ahead.popleft()[2])
        stem, dot, extension = path.rpartition(".")
        if not dot or "/" in extension:
            stem, extension = path, ""
        if (extension := extension.lower()) not in KINDS or kind.by_name(path):
            ahead.append((stem, f"{stem}/", file))  # A slash sorts just after a dot.
        elif held.setdefault(stem, {}).setdefault(extension, file) is not file:
            yield Paired(file)
    yield from release(None)


class SidecarFinder(Generic[Item]):
    """Finds the sidecars of chosen files, in one pass over their folder if they come in order."""

    def __init__(self, pairs: Callable[[], Iterator[Paired[Item]]], unused: "UnusedText") -> None:
        self._start, self._unused = pairs, unused
        self._pairs = self._noting(pairs())
        self._last = next(self._pairs, None)
        self._asked = ""

    def _noting(self, pairs: Iterator[Paired[Item]]) -> Iterator[Paired[Item]]:
        for each in pairs:
            self._unused.note(each.file[0])
            if each.sidecars:
                yield each

    def sidecars_of(self, path: str) -> Mapping[str, tuple[str, Item]]:
        if path < self._asked:
            self.finish()
            self._pairs = (each for each in self._start() if each.sidecars)
            self._last = next(self._pairs, None)
        self._asked = path
        while self._last and self._last.file[0] < path:
            self._last = next(self._pairs, None)
        return self._last.sidecars if self._last and self._last.file[0] == path else _NONE

    def finish(self) -> None:
        """List the rest of the folder, for the tables that may lie there."""
        deque(self._pairs, maxlen=0)


class UnusedText:
    """Keeps one warning, which names the tables and sidecars that a scan has passed over."""

    def __init__(self, source: Source, survey: Survey) -> None:
        self._source, self._warnings = source, survey.warnings
        self._count = 0
        self._first: list[tuple[str, bool]] = []
        self._last = self._warning = ""

    def note(self, path: str, *, packed: bool = False) -> None:
        """Take note of a file that is no input, and may be a `packed` member of an archive."""
        if shard := _IMG2DATASET.fullmatch(path):
            # img2dataset's table of a shard repeats what the shard holds, and sorts just before it.
            if self._last == f"{shard[1]}.parquet":
                self._count -= 1
                self._first = [each for each in self._first if each[0] != self._last]
                self._last = ""
                self._rewrite()
        elif may_hold_text(path):
            self._count, self._last = self._count + 1, path
            self._keep(path, packed)
            self._rewrite()

    def _keep(self, path: str, packed: bool) -> None:
        """Keep the first few names, and the first table's however late it comes."""
        is_first_table = not is_sidecar(path) and all(is_sidecar(name) for name, _ in self._first)
        if len(self._first) < _MOST_NAMED or is_first_table:
            self._first.append((path, packed))

    def _rewrite(self) -> None:
        # It is kept up to date, since --limit may stop the scan at any file.
        if self._warning in self._warnings:
            self._warnings.remove(self._warning)
        if self._count:
            names = ", ".join(path for path, _ in self._first)
            if more := self._count - len(self._first):
                names += f" and {more:,} more"
            noun = self._source.schema.files.noun
            lines = [f"text beside the {noun}s is not read: {names}.", *self._fixes(noun)]
            self._warning = "\n".join(lines)
            self._warnings.append(self._warning)

    def _fixes(self, noun: str) -> Iterator[str]:
        source = self._source
        if source.options.as_released:
            yield (
                "The dataset was begun by a release that passed such files over. To read them, "
                "prepare it anew, with --overwrite or in another folder."
            )
            return
        tables = [each for each in self._first if TABLE_NAME.search(each[0])]
        path, packed = min(tables, key=lambda each: is_sidecar(each[0]), default=("", False))
        if packed:
            yield "To use a table in an archive, unpack that, and give the table as the source."
        elif path:
            yield (
                f"To use a table, give it as the source: {redact(join_path(source.home, path))}. "
                "If its paths start elsewhere, add --data-root."
            )
        if any(is_sidecar(name) or _TRANSCRIPT.search(name) for name, _ in self._first):
            yield (
                "Sidecars are not read where a table names the files; put their text in the table."
                if source.kind == "manifest"
                else f"A sidecar is read if it has its {noun}'s name: NAME.txt beside NAME.EXT. "
                "Of several, one caption, one .cls and one .json are read."
            )


def parse_sidecar(
    kind: str,
    data: bytes,
    limits: Limits,
    encoding: str | None = None,
    *,
    as_released: bool = False,
) -> Any:
    """Return a caption, a label that is a number if it looks like one, or any JSON value.

    A byte-order mark outranks `encoding`, which JSON does not take.
    """
    what = f"its .{kind} {'member' if as_released else 'file'}"
    codec = "UTF-8"
    if not as_released and not data.startswith(codecs.BOM_UTF8):
        named = encoding if encoding and kind != "json" else codec
        codec = "UTF-16" if data.startswith(_UTF16_MARKS) else named
    fix = "" if as_released or kind == "json" else "; name its encoding with --encoding"
    try:
        text = data.decode("utf-8-sig" if codec == "UTF-8" else codec)
        if kind == "json":
            check_depth(text, limits)
            return json.loads(text, parse_float=_finite, parse_constant=_finite)
    except UnicodeDecodeError as error:
        raise BadInputError(f"{what} is not {codec} at byte {error.start}{fix}") from None
    except ValueError as error:
        raise BadInputError(
            f"{what} is not {'JSON' if kind == 'json' else codec}: {error}"
        ) from None
    if not as_released:
        if "\0" in text:  # As in UTF-16 without a mark.
            raise BadInputError(f"{what} is not {codec} text{fix}")
        text = text.replace("\r\n", "\n")
    if kind == "txt":
        return text.rstrip("\r\n")
    label = text.strip()
    return int(label) if re.fullmatch(r"-?[0-9]{1,18}", label) else label


def _finite(text: str) -> float | None:
    """NaN and Infinity become None, as they do in a manifest."""
    return number if math.isfinite(number := float(text)) else None
