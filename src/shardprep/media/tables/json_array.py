"""The elements of a JSON array, streamed whether it is on one line or on many."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from shardprep.errors import SourceError
from shardprep.interface.limits import Limits
from shardprep.media.tables.lines import Numbered

_BLANKS = re.compile(r"\s*")
_STRING_OR_PUNCTUATION = re.compile(r'"(?:[^"\\]++|\\.?)*+"?|[\[\]{},]', re.DOTALL)
_DECODER = json.JSONDecoder(strict=False)
_LONGEST_WORD = 16  # A parser that fails this near the end of its text may only need more.
_CURE = "Repair it, or write one object on each line, where a bad one costs only its row."


class JsonArray:
    """Holds little more than one element. `start` is the text so far, with its `[` at `opening`."""

    def __init__(
        self, path: str | Path, start: str, opening: int, chunks: Iterator[str], limits: Limits
    ) -> None:
        self._path, self._chunks, self._limits = path, chunks, limits
        self._text, self._at = start, 0
        self._line, self._column = 1, 0
        self._move_to(opening + 1)

    def __iter__(self) -> Iterator[Numbered]:
        """Each element's line number and text."""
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
                end = _DECODER.raw_decode(self._text, self._at)[1]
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
        """Doubles what is held, so that a long element is parsed only a few times."""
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
