"""Numbers as they are typed in any locale, refusing those that have two readings."""

import math
import re
from collections.abc import Iterable

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}", re.ASCII)
# Full-width forms, as East Asian keyboards type them, and the typographic minus.
_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: ord("-")}
_GROUPED = re.compile(r"[+-]?\d{1,3}([.,'\u2019\s]\d{2,3})+([.,]\d+)?")


def parse_number(value: object, decimal_mark: str = ".") -> float:
    """A finite float, or a `ValueError` whose message continues "<value> ...".

    `decimal_mark` only settles values like 1,234 and 1.234: the other mark may group thousands.
    """
    if type(value) is float:
        number = value
    elif isinstance(value, str):
        number = _parse_text(_tidy(value), decimal_mark)
    elif type(value) is int:
        try:
            number = float(value)
        except OverflowError:
            number = math.inf
    else:
        raise ValueError("is not a number")
    if not math.isfinite(number):
        raise ValueError("is not a finite number")
    return number


def decimal_mark_of(cells: Iterable[str]) -> str:
    """A comma if some cells of a column can only have a decimal comma and none a decimal point."""
    plain = "".join(
        text
        for text in map(_tidy, cells)
        if _NUMBER.fullmatch(text) and not _MAYBE_THOUSANDS.fullmatch(text)
    )
    return "," if "," in plain and "." not in plain else "."


def _tidy(text: str) -> str:
    return text.strip() if text.isascii() else text.strip().translate(_TO_ASCII)


def _parse_text(text: str, decimal_mark: str) -> float:
    if not _NUMBER.fullmatch(text):
        if _GROUPED.fullmatch(text):
            raise ValueError("seems to have thousands separators; write it without them")
        raise ValueError("is not a number")
    with_point = text.replace(",", ".")
    if (doubt := _MAYBE_THOUSANDS.fullmatch(text)) and doubt[1] != decimal_mark:
        whole, fraction = text.replace(doubt[1], ""), text + "0"  # Four decimals leave no doubt.
        raise ValueError(f"could mean {with_point} or {whole}; write {fraction} or {whole}")
    return float(with_point)
