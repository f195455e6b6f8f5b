"""Reading a page back without a browser."""

import base64
import html
import io
import re
from pathlib import Path

import numpy as np
from PIL import Image

import shardprep


def page_of(out, **options):
    return Path(shardprep.show(out, out.with_suffix(".html"), **options)).read_text()


def inside(tag, markup):
    return re.findall(rf"<{tag}(?: [^>]*)?>(.*?)</{tag}>", markup, re.DOTALL)


def text_of(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def cards_in(page):
    cards = {text_of(inside("h2", card)[0]): card for card in inside("article", page)}
    assert cards
    return cards


def rows_in(card):
    """The markup of each panel but the pictures, by name."""
    names = (text_of(inside("bdi", term)[0]) for term in inside("dt", card))
    return dict(zip(names, inside("dd", card), strict=True))


def files_in(markup, kind):
    found = re.findall(rf'src="data:{kind}/\w+;base64,([^"]*)"', markup)
    return [io.BytesIO(base64.b64decode(data)) for data in found]


def pictures_in(markup):
    return [np.asarray(Image.open(file).convert("RGB")) for file in files_in(markup, "image")]
