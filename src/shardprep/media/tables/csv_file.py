"""A CSV file seen as TSV, so that its rows too can be found by their offsets."""

from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile

from shardprep.errors import BadInputError
from shardprep.media.tables.cells import split_literally
from shardprep.media.tables.compression import CHUNK_BYTES
from shardprep.media.tables.header import Header
from shardprep.media.tables.lines import Numbered, numbered_lines, text_chunks
from shardprep.media.tables.row_splitting import split_rows
from shardprep.media.tables.text_file import TextFile
from shardprep.sources.stamps import check_stamp

_DELIMITERS = ",;|"
# Bytes that UTF-8 never has stand for what TSV would misread, and start a bad row's reason.
_SPECIAL, _STAND_INS, _BAD = b'\t\n\r"', b"\xfc\xfd\xfe\xff", b"\xfb"
_HIDE, _RESTORE = bytes.maketrans(_SPECIAL, _STAND_INS), bytes.maketrans(_STAND_INS, _SPECIAL)


class CsvFile(TextFile):
    """Each row keeps its line number: titles, and the further lines of a cell, become blank."""

    def __init__(self, file: TextFile, header: Header) -> None:
        vars(self).update(vars(file), streamed=True, ranged=False)
        self._header = header

    def fields(self, line: bytes, unquote: bool) -> list[bytes]:
        if line.startswith(_BAD):
            raise BadInputError(line[1:].translate(_RESTORE).decode())
        if len(line) > self.limits.max_line_length:
            raise BadInputError(self.limits.too_long())
        return [field.translate(_RESTORE) for field in line.split(b"\t")]

    def _stream(self) -> Iterator[bytes]:
        check_stamp(self.stamp.path, self.stamp)
        header, path = self._header, self.stamp.path
        lines = numbered_lines(path, text_chunks(path, self.encoding), self.limits)
        below = dropwhile(lambda line: line[0] <= header.line, lines)
        held, at = bytearray(b"\n" * (header.line - 1) + _joined(header.written)), header.line
        for line, cells, problem in split_rows(below, header, self.limits):
            held += b"\n" * (line - at)
            held += _BAD + _joined([problem]) if problem else _joined(cells)
            at = line
            if len(held) >= CHUNK_BYTES:
                yield bytes(held)
                held.clear()
        yield bytes(held + b"\n")


def restored(field: bytes) -> bytes:
    """A cell as it was written, from a piece of a line of a `CsvFile`."""
    return field.translate(_RESTORE)


def as_csv(
    file: TextFile, head: Sequence[Numbered], is_header: Callable[[list[str]], bool]
) -> CsvFile | None:
    """The file, if one of its first lines is a header between commas, semicolons or pipes."""
    for number, text in head:
        for delimiter in _DELIMITERS:
            if is_header(names := split_literally(text, delimiter)):
                return CsvFile(file, Header(number, number, delimiter, names, names, 0))
    return None


def _joined(cells: list[str]) -> bytes:
    return b"\t".join([cell.encode(errors="backslashreplace").translate(_HIDE) for cell in cells])
