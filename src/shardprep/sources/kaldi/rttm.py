"""RTTM files, in ESPnet's dialect (samples, with END lines) and in NIST's (seconds).

The scan keeps an utterance's turns as they are written, and a worker places them in its audio.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardprep.errors import BadInputError, SourceError
from shardprep.sources.kaldi.model import Excerpt, parse_time
from shardprep.sources.model import SourceOptions
from shardprep.sources.tables import read_lines
from shardprep.sources.tables.join import Database, KeyedRow, Table
from shardprep.storage import base_name

# NIST's other kinds of line, which say nothing of turns.
_OTHER_KINDS = {
    *("SPKR-INFO", "SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH"),
    *("FILLER", "EDIT", "IP", "SU", "CB", "A/P"),
}
_LATEST = 1e13
_MARGIN = 0.01  # In seconds; more than rounding to samples can move a turn.


class _Line(NamedTuple):
    recording: str
    number: int
    speaker: str | None = None  # None on an END line.
    first: float = 0  # The start, or on an END line the length.
    second: float = 0  # The end for ESPnet, and the duration for NIST.
    problem: str | None = None


class _Recording(NamedTuple):
    length: int | None
    speakers: int
    turns: NDArray[np.float64]


class Rttm:
    """Holds a file's turns by recording. The dialect is that of the whole file.

    A bad line costs only its recording.
    """

    def __init__(self, database: Database, path: str, options: SourceOptions) -> None:
        self._path, self._label = path, base_name(path)
        self._sql = database.connection.execute
        self._name = database.create(", ".join(_Line._fields))
        # The first line that shows each trait, by which the dialects are told apart.
        self._traits: dict[str, int] = {}
        insert = f"INSERT INTO {self._name} VALUES (?, ?, ?, ?, ?, ?)"
        database.connection.executemany(insert, self._lines(options))
        self._sql(f"CREATE INDEX {self._name}_index ON {self._name} (recording)")
        self.in_seconds = self._is_nist()
        firsts = self._sql(f"SELECT recording, min(number) FROM {self._name} GROUP BY 1 ORDER BY 2")
        self.table = Table(database, path, (KeyedRow(key, line, "") for key, line in firsts))
        self._recording = lru_cache(16)(self._read_recording)

    def warnings(self) -> list[str]:
        if self.in_seconds or "backwards" not in self._traits:
            return []
        return [
            f"{self._path} line {self._traits['backwards']}: a turn ends before it starts, and "
            "every such turn is left out. In a file with END lines, the fifth field is the last "
            "sample of a turn, not its duration."
        ]

    def entry(self, recording: str, excerpt: Excerpt | None, rate: int | None) -> dict[str, Any]:
        """Return what `place_turns` needs. `rate` is that of the recording, if known."""
        length, speakers, turns = self._recording(recording)
        entry: dict[str, Any] = {"length": length, "speakers": speakers}
        if excerpt:
            entry["offset"] = excerpt.start
            # Otherwise the plan would repeat all of a recording's turns for each segment.
            if unit := 1 if self.in_seconds else rate:
                stops = turns[:, 1] + turns[:, 0] * self.in_seconds
                near = stops / unit >= excerpt.start - _MARGIN
                if excerpt.end != -1:
                    near &= turns[:, 0] / unit <= excerpt.end + _MARGIN
                turns = turns[near]
        return entry | {"turns": turns.tolist()}

    def _read_recording(self, recording: str) -> _Recording:
        query = f"SELECT * FROM {self._name} WHERE recording = ? ORDER BY rowid"
        length = None
        speakers: dict[str, int] = {}
        turns = []
        for line in map(_Line._make, self._sql(query, (recording,))):
            if line.problem:
                raise BadInputError(f"{self._label} line {line.number}: {line.problem}")
            if line.speaker is not None:
                column = speakers.setdefault(line.speaker, len(speakers))
                turns.append((line.first, line.second, column))
            elif length in (None, int(line.first)):
                length = int(line.first)
            else:
                raise BadInputError(
                    f"{self._label} line {line.number}: an earlier END line gave {recording!r} "
                    f"another length, {length}"
                )
        if length is None and not self.in_seconds:
            raise BadInputError(f"{self._label} has END lines, but none for {recording!r}")
        return _Recording(length, len(speakers), np.array(turns, np.float64).reshape(-1, 3))

    def _lines(self, options: SourceOptions) -> Iterator[_Line]:
        for number, text, problem in read_lines(self._path, options.encoding, options.limits):
            words = text.split()
            kind = words[0].upper()
            if kind in _OTHER_KINDS or kind.startswith((";", "#")):
                continue
            if kind not in ("SPEAKER", "END") or len(words) < 2:
                raise SourceError(
                    f"{self._path} line {number}: {text[:60]!r} is not a line of RTTM.\n"
                    "Start each line with SPEAKER or END and the recording, with spaces between "
                    "the fields, or start it with ;; to make it a comment."
                )
            try:
                parse = self._end if kind == "END" else self._turn
                yield parse(words, number)._replace(problem=problem)
            except BadInputError as error:
                yield _Line(words[1], number, problem=problem or str(error))

    def _end(self, words: list[str], number: int) -> _Line:
        self._traits.setdefault("end", number)
        if len(words) not in (8, 9):
            raise BadInputError(f"an END line has 8 or 9 fields, and this has {len(words)}")
        fourth = len(words) == 8 and words[3].upper() != "<NA>"
        return _Line(words[1], number, None, _position(words[3 if fourth else 4]))

    def _turn(self, words: list[str], number: int) -> _Line:
        if len(words) not in (9, 10):
            raise BadInputError(f"a SPEAKER line has 9 or 10 fields, and this has {len(words)}")
        first, second = _position(words[3]), _position(words[4])
        self._traits.setdefault("ten fields" if len(words) == 10 else "nine fields", number)
        if first % 1 or second % 1:
            self._traits.setdefault("fraction", number)
        if second < first:
            self._traits.setdefault("backwards", number)
        return _Line(words[1], number, words[7], first, second)

    def _is_nist(self) -> bool:
        traits = self._traits
        if "end" in traits and "ten fields" in traits:
            raise SourceError(
                f"{self._path} mixes two dialects: line {traits['ten fields']} has the 10 fields "
                f"of NIST's, in seconds, and line {traits['end']} is an END line of ESPnet's, in "
                "samples.\nRemove the END lines if the times are seconds, or else the tenth field."
            )
        if "nine fields" in traits and not traits.keys() & {"end", "ten fields", "fraction"}:
            raise SourceError(
                f"{self._path} line {traits['nine fields']}: the times could be ESPnet's (first "
                "and last sample) or NIST's (start and duration in seconds).\n"
                "For samples, add `END <recording> <NA> <NA> <length> <NA> <NA> <NA> <NA>` for "
                "each recording. For seconds, end each line with a tenth field, <NA>."
            )
        return "end" not in traits


def _position(word: str) -> float:
    if (time := parse_time(word, _LATEST)) < 0:
        raise BadInputError(f"the time {word} is negative")
    return time


class Turns(NamedTuple):
    """Stands for a (length, speakers) array of 0 and 1, which is far larger."""

    length: int
    speakers: int
    spans: NDArray[np.int64]
    """Each turn is a row of start, stop and speaker. It is half-open, and within the length."""


class Clock(NamedTuple):
    """Measures an utterance's first audio field, as it was decoded and after resampling."""

    source_rate: int
    source_frames: int
    rate: int
    frames: int


def place_turns(entry: dict[str, Any], clock: Clock | None) -> Turns:
    """Turn times into positions. `entry` has a length for ESPnet, and an offset for a segment."""
    turns = np.array(entry["turns"], np.float64).reshape(-1, 3)
    place = _from_seconds if entry["length"] is None else _from_samples
    edges, length = place(turns[:, :2], entry, clock)
    spans = np.column_stack([edges.clip(0, length), turns[:, 2]]).astype(np.int64)
    return Turns(length, entry["speakers"], spans[spans[:, 0] < spans[:, 1]])


def _first_frame(entry: dict[str, Any], rate: int) -> int:
    """Halves round up, as they do when the audio is cut."""
    return math.floor(float(entry["offset"]) * rate + 0.5)


def _from_seconds(
    times: NDArray[np.float64], entry: dict[str, Any], clock: Clock | None
) -> tuple[NDArray[np.float64], int]:
    if clock is None:
        raise BadInputError("its turns are in seconds, and it has no audio to give them a rate")
    edges = np.rint(times * clock.rate).cumsum(axis=1)
    if "offset" in entry:
        edges -= _first_frame(entry, clock.rate)
    elif edges[:, 0].min() >= clock.frames:
        raise BadInputError(
            f"its first turn starts at {times[:, 0].min():g} s, but its audio ends at "
            f"{clock.frames / clock.rate:g} s"
        )
    return edges, clock.frames


def _from_samples(
    times: NDArray[np.float64], entry: dict[str, Any], clock: Clock | None
) -> tuple[NDArray[np.float64], int]:
    length = entry["length"]
    edges = np.minimum(np.trunc(times) + np.array([0, 1]), length)  # The end is inclusive.
    if clock is None:
        return edges, length
    if "offset" in entry:
        edges -= _first_frame(entry, clock.source_rate)
        length = clock.source_frames
    scale = clock.rate / clock.source_rate
    # A resampler rounds the length its own way, and turns must stay as long as their audio.
    scaled_length = clock.frames if length == clock.source_frames else round(length * scale)
    return np.where(edges >= length, scaled_length, np.rint(edges * scale)), scaled_length
