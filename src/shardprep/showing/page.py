"""The page: one HTML file that needs no other and runs nothing, with a card for each sample."""

import base64
import hashlib
import json
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import Any

from rich.filesize import decimal

from shardprep.format.manifest import Manifest
from shardprep.interface import preview
from shardprep.interface.options import flag
from shardprep.interface.preview import Panel, Picture
from shardprep.showing.markup import Html, element, joined, shortened, void
from shardprep.showing.panels import Vocabulary, draw_panel

SIGNATURE = '<!doctype html><meta charset="utf-8"><meta name="generator" content="shardprep show">'

_PAGE_BYTES = 6_000_000  # Of pictures, sounds and tokens, before base64.
_MOST_PANELS = 256
_LONGEST_NAME, _LONGEST_VALUE = 300, 200
_DURATION = "_microseconds"  # A count whose name ends so is shown in minutes or hours.
_WIDE = (preview.Sound, preview.HeatMap, preview.SpeakerTurns, preview.Tokens)


def draw_page(title: str, summary: Html, cards: Iterable[Html]) -> bytes:
    """Return the whole file. Its content security policy forbids scripts and requests."""
    # The policy allows only this style sheet, so no element has a style of its own.
    style = files("shardprep.showing").joinpath("style.css").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; img-src data:; media-src data:; style-src 'sha256-{digest}'; "
        "base-uri 'none'; form-action 'none'"
    )
    page = joined(
        Html(SIGNATURE),
        void("meta", **{"http-equiv": "Content-Security-Policy"}, content=policy),
        void("meta", name="viewport", content="width=device-width"),
        void("link", rel="icon", href="data:,"),
        element("title", "".join(filter(str.isprintable, title))),
        element("style", Html(style)),
        summary,
        element("main", *cards),
    )
    return page.source.encode()


def draw_summary(name: str, manifest: Manifest, shown: str) -> Html:
    """Draw the top of the page, which has the manifest's totals and options."""
    totals = {
        "recipe": manifest.recipe,
        "samples": f"{manifest.samples:,}",
        "rejected": f"{manifest.rejected:,}",
        "shards": f"{manifest.shards:,}",
        "size": decimal(manifest.bytes),
    }
    for kind, count in manifest.counts.items():
        if kind.endswith(_DURATION):
            minutes = count / 60e6
            time = f"{minutes:.1f} min" if minutes < 120 else f"{minutes / 60:,.1f} h"
            totals.setdefault(kind.removesuffix(_DURATION).replace("_", " "), time)
        elif count:
            totals.setdefault(kind.replace("_", " "), f"{count:,}")
    options = {
        flag(option): _spelled(value)
        for option, value in manifest.options.items()
        if value not in (None, [])
    }
    return element(
        "header",
        element("h1", name),
        _listed(totals, "totals"),
        _listed(options, "options"),
        element("p", shown),
    )


def draw_card(sample_id: str, panels: Sequence[Panel], vocabulary: Vocabulary, cards: int) -> Html:
    """Draw one sample. It is one of so many `cards`, which share the page's bytes."""
    shown = panels[:_MOST_PANELS]
    heavy = sum(isinstance(panel, (Picture, *_WIDE)) for panel in shown)
    pictures, rows, ways = [], [], dict[str, list[str]]()
    for panel in shown:
        drawn = draw_panel(panel, vocabulary, _PAGE_BYTES // cards // max(1, heavy))
        name = shortened(panel.name, _LONGEST_NAME)
        label = element("bdi", name), " ", element("small", drawn.detail)
        if isinstance(panel, Picture):
            pictures.append(
                element("figure", drawn.body, element("figcaption", *label), tabindex=0)
            )
        else:
            rows.append(element("div", element("dt", *label), element("dd", drawn.body)))
        if drawn.reduced:
            ways.setdefault(drawn.reduced, []).append(name)
    notes = [f"{', '.join(names)}: {way}" for way, names in ways.items()]
    notes += [f"{len(panels) - len(shown):,} more fields left out"] if panels[len(shown) :] else []
    return element(
        "article",
        element("h2", shortened(sample_id, _LONGEST_NAME)),
        *([element("div", *pictures, class_="pictures")] if pictures else []),
        element("dl", *rows),
        *([element("footer", f"Reduced for this page. {'; '.join(notes)}.")] if notes else []),
        class_="wide" if any(map(_is_wide, shown)) else None,
    )


def _is_wide(panel: Panel) -> bool:
    if isinstance(panel, Picture):
        return not panel.grid and panel.pixels.shape[1] > 256
    return isinstance(panel, _WIDE)


def _listed(entries: dict[str, str], kind: str) -> Html:
    pairs = (
        element("div", element("dt", name), element("dd", shortened(value, _LONGEST_VALUE)))
        for name, value in entries.items()
    )
    return element("dl", *pairs, class_=kind)


def _spelled(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
