"""Build HTML in which a string is always text. Only `Html` passes as markup."""

import base64
import html
import re
from typing import NamedTuple

_UNSEEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"
    "\ud800-\udfff\ufeff\ufffe\uffff]"
)


class Html(NamedTuple):
    source: str


def element(tag: str, *children: Html | str, **attributes: object) -> Html:
    """Build an element. `class_` is `class`, and an attribute that is None is left out."""
    opening = void(tag, **attributes).source
    return Html(f"{opening}{joined(*children).source}</{tag}>")


def void(tag: str, **attributes: object) -> Html:
    """Build an element that has no content and no closing tag."""
    written = "".join(
        f' {name.rstrip("_")}="{html.escape(_UNSEEN.sub(_spelled, str(value)))}"'
        for name, value in attributes.items()
        if value is not None
    )
    return Html(f"<{tag}{written}>")


def joined(*children: Html | str) -> Html:
    return Html("".join(c.source if isinstance(c, Html) else _text(c) for c in children))


def data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({len(text):,} characters)"


def _text(text: str) -> str:
    """Characters that would be invisible, reorder others or fail to encode are spelled out."""
    return _UNSEEN.sub(lambda found: f"<u>{_spelled(found)}</u>", html.escape(text, quote=False))


def _spelled(found: re.Match[str]) -> str:
    return ascii(found[0])[1:-1]
