"""Rows of tab-separated fields, in the order of a header if there is one."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardprep.errors import BadInputError, SourceError
from shardprep.media.tables.columns import show, spelling
from shardprep.media.tables.tab_fields import QUOTE, header_names, looks_quoted, split_fields
from shardprep.media.tables.text_file import TextFile
from shardprep.recipes.triples.sources.first_lines import FirstLine, header_candidates
from shardprep.recipes.triples.sources.names import Roles, are_unspecific, find_roles, names_a_role
from shardprep.recipes.triples.sources.rows import RawRow


@dataclass(frozen=True)
class TsvForm:
    file: TextFile
    unquote: bool
    width: int
    order: tuple[int, ...] | None = None  # The fields that are used, unless all are, in order.
    header: bytes | None = None

    def parse(self, line: bytes) -> RawRow:
        fields = self.file.fields(line, self.unquote)
        if len(fields) != self.width:
            raise BadInputError(self._wrong_count(line, len(fields)))
        if self.order:
            fields = [fields[index] for index in self.order]
        quoted = not self.unquote and QUOTE in line and any(map(looks_quoted, fields))
        return RawRow(fields, None, quoted)

    def _wrong_count(self, line: bytes, count: int) -> str:
        reason = f"expected {self.width} tab-separated fields, found {count}"
        if len(split_fields(line, True)) == self.width:
            return f"{reason}; if the tabs between quotes are text, pass --unquote"
        return reason


def find_header(
    path: str, lines: Sequence[FirstLine], columns: tuple[str, ...] | None, ids: bool
) -> tuple[FirstLine, Roles] | None:
    for line in header_candidates(lines):
        names = header_names(line.text)
        try:
            roles = find_roles(tuple(names), columns, ids)
        except BadInputError as error:
            # Rows can read "query 1, positive 1, negative 1"; then so does the next one.
            below = next((other for other in lines if other.number > line.number), line)
            names_below = header_names(below.text)
            if columns is None and are_unspecific(names) and len(set(names)) == len(names):
                if not are_unspecific(names_below):
                    return line, Roles(names[0], names[1], tuple(names[2:]), ())
            elif _has_names(names, columns) and not _has_names(names_below, columns):
                raise SourceError(f"{path} line {line.number}: in the header, {error}.") from None
        else:
            for name in (roles.query, *roles.passages):
                if names.count(name) > 1:
                    raise SourceError(
                        f"{path} line {line.number}: two columns are named {show(name)}. "
                        "Rename one; negatives can be negative_1, negative_2 and so on."
                    )
            return line, roles
    return None


def is_header(columns: tuple[str, ...] | None, fields: list[str]) -> bool:
    return _has_names(fields, columns) or are_unspecific(fields)


def _has_names(fields: list[str], columns: tuple[str, ...] | None) -> bool:
    chosen = set(map(spelling, columns or ()))
    return sum(names_a_role(field) or spelling(field) in chosen for field in fields) > 1
