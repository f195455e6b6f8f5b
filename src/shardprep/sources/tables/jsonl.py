"""Rows of JSON: one on each line, or the elements of one array. Both are streamed."""

import json
import re
from collections.abc import Iterator
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any

from shardprep.errors import BadInputError, SourceError
from shardprep.interface.limits import USUAL, Limits
from shardprep.sources.tables.columns import Columns, TableRow, show, show_all
from shardprep.sources.tables.ranges import RewrittenFile, TextFile
from shardprep.sources.tables.text import Numbered, Overlong, decoding_problem

PREAMBLE = re.compile(r"\s*(#|//|```|$)")  # Comments and code fences may stand above the rows.

_ROWS_SEARCHED_FOR_COLUMNS = 1000
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_BLANKS = re.compile(r"\s*")
_STRING_OR_PUNCTUATION = re.compile(r'"(?:[^"\\]++|\\.?)*+"?|[\[\]{},]', re.DOTALL)
_LONGEST_WORD = 16  # A parser that fails this near the end of its text may only need more.
_CURE = "Repair it, or write one object on each line, where a bad one costs only its row."
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
_STEPS = {"[": 1, "{": 1, "]": -1, "}": -1}


def json_rows(
    path: str | Path, texts: Iterator[Numbered], columns: Columns, limits: Limits
) -> Iterator[TableRow]:
    """Yield a row for each text. A file whose objects all lack a required column is refused."""
    head = list(islice(texts, _ROWS_SEARCHED_FOR_COLUMNS))
    _require_columns(path, head, columns, limits)
    for number, (line, text) in enumerate(chain(head, texts)):
        try:
            fields = columns.fields_of(_parse_object(text, limits))
        except BadInputError as error:
            yield TableRow(number, line, {}, str(error))
        else:
            yield TableRow(number, line, fields, columns.check(fields))


def json_texts(path: str | Path, head: list[str], lines: Iterator[Numbered]) -> Iterator[Numbered]:
    """Yield the rows of JSONL among `lines`, whose first few that are not blank are `head`."""
    head = list(dropwhile(PREAMBLE.match, head)) or [""]
    lines = dropwhile(lambda line: PREAMBLE.match(line[1]), lines)
    lines = (line for line in lines if line[1] != "```")  # Pasted text ends in a code fence.
    first, second = head[0].strip(), head[1] if len(head) > 1 else ""
    goes_on = bool(second) and not is_whole(first)
    is_wrapper = first.endswith("[") and second.rstrip().endswith(",")
    if goes_on and first.startswith("{") and (is_wrapper or second.lstrip().startswith('"')):
        raise SourceError(
            f"{path} line {next(lines)[0]}: a JSON object is spread over several lines. "
            "Write one object on each line, as `jq -c` does, or one array of objects."
        )
    return (line for line in lines if line[1].strip())


def parse_json(text: str, limits: Limits = USUAL) -> Any:
    """Parse the one JSON value in a line, or raise `BadInputError` with the reason."""
    text = text.strip()
    check_depth(text, limits)
    try:
        value, end = _STRICT.raw_decode(text)
        if "\\u" in text and _SURROGATE_ESCAPE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        reason = error.msg.removesuffix(" at")
        raise BadInputError(f"not valid JSON: {reason} at character {error.pos + 1}") from None
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start])
        raise BadInputError(f"the escape {half} is only half of a character") from None
    except ValueError:
        raise BadInputError("a number has too many digits") from None
    if end < len(text):
        raise BadInputError(f"not valid JSON: {show(text[end:])} follows the first value")
    return value


def check_depth(text: str, limits: Limits) -> None:
    """Raise `BadInputError` if the text is nested too deeply, before a parser has to try it."""
    most = limits.max_json_depth
    opened = text.count("[") + text.count("{")
    # A list that follows another is no deeper, which spares most long rows the walk.
    if opened <= most or opened - text.count("], [") - text.count("],[") <= most:
        return
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        depth += _STEPS.get(token[0], 0)
        if depth > most:
            raise BadInputError(limits.too_deep())
        if depth < 0:  # The parser stops here, and says why.
            return


def is_whole(text: str) -> bool:
    """Tell whether a text is one complete JSON value."""
    try:
        _LENIENT.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def _require_columns(
    path: str | Path, head: list[Numbered], columns: Columns, limits: Limits
) -> None:
    keys: dict[str, Any] = {}
    for _, text in head:
        try:
            keys |= _parse_object(text, limits)
        except BadInputError:
            if not columns.missing_from(re.findall(r'"([^"]*)"\s*:', text)):
                return
    if keys and (missing := columns.missing_from(keys)):
        raise SourceError(
            f"{path}: no object from line {head[0][0]} to line {head[-1][0]} has the key "
            f"{show_all(missing)}; found {show_all(list(keys))}. "
            "Write one object for each input, with that key."
        )


def _parse_object(text: str, limits: Limits) -> dict[str, Any]:
    if type(text) is Overlong:
        raise BadInputError(limits.too_long("the row"))
    if problem := decoding_problem(text):
        raise BadInputError(problem)
    if type(value := parse_json(text, limits)) is not dict:
        raise BadInputError(f"expected a JSON object, found {text.strip()[:40]!r}")
    return value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        for key, value in pairs:
            if members[key] != value:
                raise BadInputError(f"the key {key!a} is given twice, with different values")
    return members


_STRICT = json.JSONDecoder(object_pairs_hook=_without_repeats)
_LENIENT = json.JSONDecoder(strict=False)  # It only finds where a value ends.


class JsonArray:
    """Streams the elements of an array, on one line or on many, and holds little more than one.

    `start` is the text that has been read so far, with the array's `[` at `opening`.
    """

    def __init__(
        self, path: str | Path, start: str, opening: int, chunks: Iterator[str], limits: Limits
    ) -> None:
        self._path, self._chunks, self._limits = path, chunks, limits
        self._text, self._at = start, 0
        self._line, self._column = 1, 0
        self._move_to(opening + 1)

    def __iter__(self) -> Iterator[Numbered]:
        """Yield each element's line number and text."""
        while self._next_mark() != "]":
            end = self._end_of_value()
            if end - self._at > self._limits.max_line_length:
                raise self._too_long()
            yield self._line, self._text[self._at : end]
            self._move_to(end)
            if (mark := self._next_mark()) == ",":
                self._move_to(self._at + 1)
            elif mark != "]":
                raise self._broken("Expecting ',' or ']'", self._at)
        self._move_to(self._at + 1)
        while self._next_mark() == "`":  # Pasted text ends in a code fence.
            self._move_to(self._at + 1)
        if self._next_mark():
            raise self._broken("More text after its end", self._at)

    def _next_mark(self) -> str:
        while True:
            blanks = _BLANKS.match(self._text, self._at)
            self._move_to(blanks.end() if blanks else self._at)
            if self._at < len(self._text) or not self._draw():
                return self._text[self._at : self._at + 1]

    def _end_of_value(self) -> int:
        while True:
            try:
                end = _LENIENT.raw_decode(self._text, self._at)[1]
                is_number = self._text[end - 1].isdigit()
                if not (is_number and self._is_near_the_end(end) and self._draw()):
                    return end
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or self._is_near_the_end(error.pos)
                if not (cut and self._draw()):
                    raise self._broken(error.msg.removesuffix(" at"), error.pos) from None
            except (ValueError, RecursionError):
                # Too deep or too long for Python: this element's problem, and not the file's.
                if end := self._next_delimiter():
                    return end
                if not self._draw():
                    raise self._broken("Unclosed value", self._at) from None

    def _is_near_the_end(self, at: int) -> bool:
        return len(self._text) - at < _LONGEST_WORD

    def _next_delimiter(self) -> int:
        depth = 0
        for token in _STRING_OR_PUNCTUATION.finditer(self._text, self._at):
            if depth == 0 and token[0] in (",", "]"):
                return token.start()
            depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        return 0

    def _draw(self) -> bool:
        """Double what is held, so that a long element is parsed only a few times."""
        held, longest = len(self._text) - self._at, self._limits.max_line_length
        pieces, size = [], 0
        for chunk in self._chunks:
            pieces.append(chunk)
            if (size := size + len(chunk)) > max(min(held, longest - held), 0):
                break
        if size and held > longest + _LONGEST_WORD:
            raise self._too_long()
        if size:
            self._text, self._at = "".join([self._text[self._at :], *pieces]), 0
        return bool(size)

    def _move_to(self, at: int) -> None:
        if breaks := self._text.count("\n", self._at, at):
            self._line += breaks
            self._column = at - self._text.rindex("\n", self._at, at) - 1
        else:
            self._column += at - self._at
        self._at = at

    def _too_long(self) -> SourceError:
        reason = self._limits.too_long("an element of the JSON array")
        return SourceError(f"{self._path} line {self._line}: {reason}.")

    def _broken(self, reason: str, at: int) -> SourceError:
        self._move_to(at)
        return SourceError(
            f"{self._path} line {self._line}, column {self._column + 1}: "
            f"the JSON array is broken ({reason}). {_CURE}"
        )


class ArrayAsLines(RewrittenFile):
    """The view of a JSON array as JSONL, so that its rows too can be found by their offsets.

    Line n of the view is element n. `opening` counts the characters before the array's `[`.
    """

    place_word = "row"

    def __init__(self, file: TextFile, opening: int) -> None:
        super().__init__(file)
        self._opening = opening

    def _rewritten(self) -> Iterator[bytes]:
        chunks = self.text()
        for _, text in JsonArray(self.name, next(chunks), self._opening, chunks, self.limits):
            # To JSON a CR is what an LF is: a blank between values, and a fault inside a string.
            yield text.replace("\n", "\r").encode("utf-8", "surrogatepass") + b"\n"
