"""The fields of a TSV line, in which a quote is text unless the user says otherwise."""

import re

TAB, LF, CR, QUOTE = b'\t\n\r"'  # As ints, which `in` finds several times faster.

_QUOTED = re.compile(rb'"((?:[^"]++|"")*+)"(?=\t|\Z)')


def split_fields(line: bytes, unquote: bool) -> list[bytes]:
    """With `unquote`, a field that CSV's rules enclose in quotes loses them and may hold tabs."""
    if not unquote or QUOTE not in line:
        return line.split(b"\t")
    fields = []
    at = 0
    while at <= len(line):
        if quoted := _QUOTED.match(line, at):
            end = quoted.end()
            fields.append(quoted[1].replace(b'""', b'"'))
        else:
            end = line.find(b"\t", at)
            end = len(line) if end < 0 else end
            fields.append(line[at:end])
        at = end + 1
    return fields


def looks_quoted(field: bytes) -> bool:
    """Whether `unquote` would change this field."""
    return field[:1] == b'"' and bool(_QUOTED.match(field))


def header_names(line: bytes) -> list[str]:
    """A line's fields, were it a header."""
    return [name.decode(errors="backslashreplace").strip() for name in split_fields(line, True)]
