"""Lines of UTF-8. One that is past the limit is cut short, but not so short as to pass."""

from collections.abc import Iterator

from shardprep.interface.limits import Limits
from shardprep.media.tables.lines import ENDING_AND_MARK, endless_first_line

BOM = b"\xef\xbb\xbf"


def lines_of(
    name: str, chunks: Iterator[bytes], limits: Limits, start: int = 0
) -> Iterator[tuple[int, bytes]]:
    """Every line, trimmed, with the offset at which it stops."""
    stop, most = start, limits.max_line_length + ENDING_AND_MARK
    unfinished: list[bytes] = []
    size = 0
    for chunk in chunks:
        *lines, rest = chunk.split(b"\n")
        if lines:
            stop += size - sum(map(len, unfinished))
            lines[0] = b"".join([*unfinished, lines[0]])
            unfinished, size = [], 0
        for line in lines:
            stop += len(line) + 1
            yield stop, trim(line)
        if size <= most:
            unfinished.append(rest)
        elif not stop:
            raise endless_first_line(name, limits)
        size += len(rest)
    if size:
        yield stop + size, trim(b"".join(unfinished))


def trim(line: bytes) -> bytes:
    """A line without its ending, nor the marks that editors put at the ends of a file."""
    line = line.rstrip(b"\r\n").removeprefix(BOM)
    return b"" if line == b"\x1a" else line
