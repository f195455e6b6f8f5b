"""Which columns hold the query, the passages and the scores."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from shardprep.errors import BadInputError
from shardprep.media.tables.columns import show, show_all, spelling

_NOUN = "(?:passage|doc|document|text|context|ctx)"
QUERY = "(?:query|anchor|question|q)"
_POSITIVE = r"(?:positive|pos)"
_NEGATIVE = r"(?:hard)?(?:negative|neg)"
_LABEL = "score|labels?"
_ID = f"(?:{_NOUN}|p|d)?ids?"
# For each role, its spellings as text and as ids. A group is the column's place among its kind.
_ROLES = {
    "query": (f"{QUERY}(?:text)?", f"{QUERY}id"),
    "positive": (rf"{_POSITIVE}{_NOUN}?s?(\d*)", rf"{_POSITIVE}{_ID}(\d*)|pid(?:\+|pos)"),
    "negative": (rf"{_NEGATIVE}{_NOUN}?s?(\d*)", rf"{_NEGATIVE}{_ID}(\d*)|pid(?:-|neg)"),
    "passages": (f"{_NOUN}s", f"(?:{_NOUN}|p)ids"),
}
_UNSPECIFIC = re.compile(rf"{QUERY}(?:id)?|(?:{_NOUN}(?:id)?|sentence|sent|[pd]id|hardneg)\d?")
_CURE = "name the columns with --columns QUERY,POSITIVE,NEGATIVE"


class Roles(NamedTuple):
    """Column names as they are written."""

    query: str
    positive: str | None  # None if the one column in `others` lists the positive too.
    others: tuple[str, ...]
    scores: tuple[str, ...]  # No column, one for all, or the positives' and the negatives'.
    are_ids: bool = False

    @property
    def passages(self) -> tuple[str, ...]:
        return self.others if self.positive is None else (self.positive, *self.others)


@lru_cache(maxsize=256)
def find_roles(names: tuple[str, ...], chosen: tuple[str, ...] | None, ids: bool) -> Roles:
    """Raises `BadInputError` if the names do not settle the roles."""
    if chosen is None:
        return _usual_roles(names, ids)
    query, positive, *others = (_named(name, names) for name in chosen)
    roles = Roles(query, positive, tuple(others), score_columns(names))
    try:
        # Scores are in the order of the usual columns, and would be wrong for any others.
        same = _usual_roles(names, ids).passages == roles.passages
    except BadInputError:
        same = True
    return roles if same else roles._replace(scores=())


def score_columns(names: Sequence[str]) -> tuple[str, ...]:
    if both := _matching("scores", names):
        return (both[0],)
    positive, negative = (_matching(f"{role}scores?", names) for role in (_POSITIVE, _NEGATIVE))
    return (
        (positive[0], negative[0]) if positive and negative else tuple(_matching(_LABEL, names)[:1])
    )


@lru_cache(maxsize=256)
def is_label(name: str) -> bool:
    """Such a column has scores only if it lists one for each passage; it may be a margin."""
    return bool(_matching(_LABEL, [name]))


def names_a_role(name: str) -> bool:
    return any(_matching(pattern, [name]) for pair in _ROLES.values() for pattern in pair)


def are_unspecific(names: Sequence[str]) -> bool:
    """Whether these are surely a header, but one like `query, doc1, doc2` that only has order."""
    return len(names) > 2 and all(_UNSPECIFIC.fullmatch(spelling(name)) for name in names)


def _usual_roles(names: tuple[str, ...], ids: bool) -> Roles:
    found: dict[str, list[str]] = {}
    are_ids = True
    for role, (text_pattern, id_pattern) in _ROLES.items():
        as_text, as_ids = _matching(text_pattern, names), _matching(id_pattern, names)
        found[role] = (as_ids or as_text) if ids else (as_text or as_ids)
        are_ids = are_ids and not as_text
    queries, positives, negatives, passages = found.values()
    if len(queries) > 1:
        raise BadInputError(f"the query could be any of {show_all(queries)}; {_CURE}")
    if len(positives) > 1 and not _place(positives[1]):
        raise BadInputError(f"the positive could be any of {show_all(positives)}; {_CURE}")
    if queries and positives and negatives:
        return Roles(queries[0], positives[0], tuple(negatives), score_columns(names), are_ids)
    if queries and len(passages) == 1 and not positives and not negatives:
        return Roles(queries[0], None, tuple(passages), score_columns(names), are_ids)
    missing = next(role for role, written in found.items() if not written)
    raise BadInputError(f"the {missing} is not among {show_all(names) or 'no columns'}; {_CURE}")


def _matching(pattern: str, names: Sequence[str]) -> list[str]:
    return sorted((name for name in names if re.fullmatch(pattern, spelling(name))), key=_place)


def _place(name: str) -> int:
    digits = re.search(r"\d{1,9}$", name.strip())
    return int(digits[0]) + 1 if digits else 0


def _named(wanted: str, names: tuple[str, ...]) -> str:
    if wanted in names:
        return wanted
    for name in names:
        if spelling(name) == spelling(wanted):
            return name
    raise BadInputError(f"--columns names {show(wanted)}, which is not among {show_all(names)}")
