"""Texts by id, at 20 bytes of memory a line: the texts stay in their file."""

import os
from array import array
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest as hash_id

from shardprep.errors import BadInputError, SourceError
from shardprep.media.tables.byte_lines import lines_of, trim
from shardprep.media.tables.lines import ENDING_AND_MARK
from shardprep.media.tables.random_access import RandomAccess
from shardprep.media.tables.text_file import TextFile
from shardprep.recipes.triples.sources.first_lines import open_lines
from shardprep.recipes.triples.sources.id_lines import examine_id_lines, names_id_and_text
from shardprep.recipes.triples.sources.later_headers import differing_header
from shardprep.recipes.triples.sources.values import describe
from shardprep.storage.files import changed
from shardprep.storage.urls import base_name


class Found(NamedTuple):
    texts: dict[bytes, bytes]
    reasons: dict[bytes, str]  # For each id that has no text.
    quoted: set[bytes]


class IdIndex:
    """Picklable. A bad line is found when it is looked up, and costs only its own id."""

    def __init__(self, file: TextFile, kind: str, unquote: bool, scratch: str) -> None:
        self.file, lines = open_lines(file, partial(names_id_and_text, kind))
        self._kind = kind
        self._form, skipped, self.first_id, self.warnings = examine_id_lines(
            self.file, lines, kind, unquote
        )
        self.access = RandomAccess(self.file, scratch)
        self._build(skipped)
        self._settle_repeats()

    def look_up(self, ids: Iterable[bytes]) -> Found:
        found = Found({}, {}, set())
        keys = list(ids)
        hashes = np.fromiter(map(hash_id, keys), np.uint64, len(keys))
        order = hashes.argsort()  # Searching in order is kinder to the cache.
        places = np.empty_like(order)
        places[order] = self._hashes.searchsorted(hashes[order]).clip(max=len(self._hashes) - 1)
        lines = self._lines[places].astype(np.int64)
        starts, stops = self._offsets[lines].tolist(), self._offsets[lines + 1].tolist()
        file, plain_text = self.access.descriptor(), self._form.plain_text
        longest = self.file.limits.max_line_length
        for key, start, stop in zip(keys, starts, stops, strict=True):
            line = os.pread(file, min(stop - start, longest + ENDING_AND_MARK), start)
            if not (text := len(line) <= longest and plain_text(key, line)):
                try:
                    text, quoted = self._text(key, trim(line))
                except BadInputError as error:
                    found.reasons[key] = str(error)
                    continue
                if quoted:
                    found.quoted.add(key)
            found.texts[key] = text
        return found

    def _text(self, key: bytes, likely_line: bytes) -> tuple[bytes, bool]:
        try:
            written, text, quoted = self._form.parse(likely_line)
        except BadInputError:
            return self._search(key)
        return (text, quoted) if written == key else self._search(key)

    def _search(self, key: bytes) -> tuple[bytes, bool]:
        """The careful way: through every line with this id's hash."""
        name, wanted = base_name(self.file.name), np.uint64(hash_id(key))
        longest = self.file.limits.max_line_length
        reason = f"{self._kind} id {describe(key)} is not in {name}{self._doubt}"
        first, last = self._hashes.searchsorted(wanted), self._hashes.searchsorted(wanted, "right")
        for index in self._lines[first:last].tolist():
            line = self._read(index)
            # An overlong line is read only in part, which may not reach its id.
            written = key if len(line) > longest else self._form.id_of(line)
            if written is None or hash_id(written) != wanted:
                raise changed(self.file.name)
            if written == key:
                try:
                    return self._form.parse(line)[1:]
                except BadInputError as error:
                    reason = (
                        f"{self._kind} id {describe(key)} is on {name} line {index + 1}: {error}"
                    )
        raise BadInputError(reason)

    def _read(self, index: int) -> bytes:
        start, stop = self._offsets[index : index + 2].tolist()
        size = min(stop - start, self.file.limits.max_line_length + ENDING_AND_MARK)
        return trim(os.pread(self.access.descriptor(), size, start))

    def _build(self, skipped: int) -> None:
        hashes, lines, offsets = array("Q"), array("I"), array("q", [0])
        id_of, header = self._form.id_of, self._form.header
        header_size = len(header) if header else -1
        nameless = first_nameless = 0
        found = lines_of(self.file.name, self.access.chunks(), self.file.limits)
        for index, (stop, line) in enumerate(found):
            offsets.append(stop)
            if index < skipped or (len(line) == header_size and self._is_header(index, line)):
                continue
            if key := id_of(line):
                hashes.append(hash_id(key))
                lines.append(index)
            elif line.strip():
                nameless, first_nameless = nameless + 1, first_nameless or index + 1
        self._doubt = (
            f", whose line {first_nameless} has no readable id and text" if nameless else ""
        )
        if nameless:
            self.warnings.append(
                f"{self.file.name} line {first_nameless}: no id and text can be read "
                f"(lines like this: {nameless:,}). Only the rows that need them are rejected."
            )
        if not hashes:
            raise SourceError(f"{self.file.name}: no line has an id. Put one before each text.")
        self._offsets = np.frombuffer(offsets, np.int64)
        self._hashes = np.frombuffer(hashes, np.uint64)
        self._lines = np.frombuffer(lines, np.uint32)[self._hashes.argsort(kind="stable")]
        self._hashes.sort()

    def _is_header(self, index: int, line: bytes) -> bool:
        """Refuses the header's names in another order."""
        header = self._form.header or b""
        if line != header and sorted(line.split(b"\t")) == sorted(header.split(b"\t")):
            raise differing_header(self.file, index + 1, line, header)
        return line == header

    def _settle_repeats(self) -> None:
        """Refuses an id with two texts. Lines that share a hash are neighbours, in file order."""
        repeats = self._hashes[1:] == self._hashes[:-1]
        seen: dict[bytes, tuple[int, bytes]] = {}
        for place in np.flatnonzero(np.append(repeats, False) | np.append(False, repeats)):
            if place and not repeats[place - 1]:
                seen.clear()
            index = int(self._lines[place])
            try:
                key, text, _ = self._form.parse(self._read(index))
            except BadInputError:
                continue
            first, first_text = seen.setdefault(key, (index, text))
            if text != first_text:
                raise SourceError(
                    f"{self.file.name} line {index + 1}: {self._kind} id {describe(key)} is also "
                    f"on line {first + 1}, with another text. Remove one, or give it its own id."
                )
