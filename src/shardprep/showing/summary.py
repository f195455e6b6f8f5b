"""The top of the page: what the manifest says of the dataset."""

import json
from typing import Any

from rich.filesize import decimal

from shardprep.format.manifest import Manifest
from shardprep.interface.options import flag
from shardprep.showing.markup import Html, element, shortened

_LONGEST_VALUE = 200


def draw_summary(name: str, manifest: Manifest, shown: str) -> Html:
    totals = {
        "recipe": manifest.recipe,
        "samples": f"{manifest.samples:,}",
        "rejected": f"{manifest.rejected:,}",
        "shards": f"{manifest.shards:,}",
        "size": decimal(manifest.bytes),
    }
    for kind, count in manifest.counts.items():
        if kind == "audio_microseconds":
            minutes = count / 60e6
            totals["audio"] = f"{minutes:.1f} min" if minutes < 120 else f"{minutes / 60:,.1f} h"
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


def _listed(entries: dict[str, str], kind: str) -> Html:
    pairs = (
        element("div", element("dt", name), element("dd", shortened(value, _LONGEST_VALUE)))
        for name, value in entries.items()
    )
    return element("dl", *pairs, class_=kind)


def _spelled(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
