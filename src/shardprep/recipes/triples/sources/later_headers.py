"""Files joined with `cat` have a header each. Past one that differs, texts would be misfiled."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from shardprep.errors import BadInputError, SourceError
from shardprep.media.tables.columns import show_all, spelling
from shardprep.media.tables.tab_fields import header_names
from shardprep.media.tables.text_file import TextFile
from shardprep.recipes.triples.sources.names import QUERY, find_roles
from shardprep.recipes.triples.sources.tsv_form import TsvForm

_LONGEST_NAME = 32
_USUAL_INITIALS = b'qapnh"# '  # Of the names of roles, and of what may stand before them.


@dataclass(frozen=True)
class LaterHeaders:
    """Tells those that put the texts in other columns than `form` reads."""

    form: TsvForm

    @cached_property
    def longest(self) -> int:
        return len(self.form.header or b"") + _LONGEST_NAME * self.form.width

    @cached_property
    def initials(self) -> bytes:
        """How the names of the columns that are used may start."""
        own = bytes(name.encode()[0] for name in self._used if name)
        return _USUAL_INITIALS + _USUAL_INITIALS.upper() + own + own.upper()

    def differs(self, line: bytes) -> bool:
        if len(line) > self.longest or not self._query_name.search(line):
            return False
        names = header_names(line)
        order = self._order_in(names)
        return order is not None and (order, len(names)) != (self._order, self.form.width)

    @cached_property
    def _order(self) -> tuple[int, ...]:
        return self.form.order or tuple(range(self.form.width))

    @cached_property
    def _used(self) -> list[str]:
        names = header_names(self.form.header) if self.form.header else []
        return [spelling(names[at]) for at in self._order] if names else []

    @cached_property
    def _query_name(self) -> re.Pattern[bytes]:
        """A quick test that nearly every row fails."""
        names = [f"{QUERY}(?:[ _-]*(?:text|id))?"]
        if self.form.header:
            written = header_names(self.form.header)[self._order[0]]
            names += [re.escape(written), "[ _-]*".join(map(re.escape, self._used[0]))]
        return re.compile(rf'(?i)(?<![^\t"# ])(?:{"|".join(names)})[" ]*(?![^\t])'.encode())

    def _order_in(self, names: list[str]) -> tuple[int, ...] | None:
        spelled = list(map(spelling, names))
        if self._used and set(self._used) <= set(spelled):
            return tuple(map(spelled.index, self._used))
        with suppress(BadInputError):
            roles = find_roles(tuple(names), None, False)
            return tuple(map(names.index, (roles.query, *roles.passages)))
        return None


def differing_header(file: TextFile, number: int, line: bytes, first: bytes | None) -> SourceError:
    names = show_all(header_names(line))
    cause = (
        f"a second header ({names}) differs from the first ({show_all(header_names(first))})"
        if first
        else f"a header ({names}) differs from the order in which the rows above it are read"
    )
    return SourceError(
        f"{file.name} line {number}: {cause}. Give both tables the same columns in the same order."
    )
