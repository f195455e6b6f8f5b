"""Finding UTF-8 that was read as Latin-1 or Windows-1252 and encoded again."""

import re

import numpy as np

_WINDOWS_FORMS = bytes(range(0x80, 0xA0)).decode("cp1252", "ignore")
_TAIL = rb"(?:\xc2[\x80-\xbf]|%b)" % b"|".join(form.encode() for form in _WINDOWS_FORMS)
# Left out are the pairs of honest text: a German sharp s before a closing quote, and a French
# accent before a no-break space and a guillemet.
_DOUBLED = re.compile(
    rb"\xc3(?:[\x82-\x85\x8e-\x91\x97-\x99]%b|[\xa0-\xaf](?!\xc2\xa0\xc2\xbb)%b{2}|\xb0%b{3})"
    % (_TAIL, _TAIL, _TAIL)
)


def is_doubly_encoded(text: bytes) -> bool:
    return 0xC3 in text and bool(_DOUBLED.search(text))


def count_doubly_encoded(*texts: str | None) -> dict[str, int]:
    """For a sample's tally."""
    found = any(is_doubly_encoded(text.encode(errors="replace")) for text in texts if text)
    return {"doubly_encoded": 1} if found else {}


def doubly_encoded_offsets(data: bytes) -> list[int]:
    """Every place in a large text. Several times faster than searching it with the pattern."""
    codes = np.frombuffer(data, np.uint8)
    leads = np.flatnonzero(codes[:-2] == 0xC3)
    return [at for at in leads[codes[leads + 2] >= 0xC2].tolist() if _DOUBLED.match(data, at)]
