"""The members that share an image's key in a WebDataset shard."""

import json
import math
import re
from typing import Any

from shardprep.errors import BadInputError
from shardprep.media.limits import Limits
from shardprep.media.tables.json_depth import check_depth

SIDECARS = ("txt", "cls", "json")


def parse_sidecar(kind: str, data: bytes, limits: Limits) -> Any:
    """A caption, a label that is a number if it looks like one, or any JSON value."""
    try:
        text = data.decode("utf-8-sig")
        if kind == "json":
            check_depth(text, limits)
            return json.loads(text, parse_float=_finite, parse_constant=_finite)
    except UnicodeDecodeError as error:
        raise BadInputError(f"its .{kind} member is not UTF-8 at byte {error.start}") from None
    except ValueError as error:
        raise BadInputError(f"its .json member is not JSON: {error}") from None
    if kind == "txt":
        return text.rstrip("\r\n")
    label = text.strip()
    return int(label) if re.fullmatch(r"-?[0-9]{1,18}", label) else label


def _finite(text: str) -> float | None:
    """NaN and Infinity become None, as they do in a manifest."""
    return number if math.isfinite(number := float(text)) else None
