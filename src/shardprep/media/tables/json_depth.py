"""The depth of JSON, told before it is parsed."""

import re

from shardprep.errors import BadInputError
from shardprep.interface.limits import Limits

_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
_STEPS = {"[": 1, "{": 1, "]": -1, "}": -1}


def check_depth(text: str, limits: Limits) -> None:
    most = limits.max_json_depth
    opened = text.count("[") + text.count("{")
    # A list that follows another is no deeper, which spares most long rows the walk.
    if opened <= most or opened - text.count("], [") - text.count("],[") <= most:
        return
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        depth += _STEPS.get(token[0], 0)
        if depth > most:
            raise BadInputError(limits.too_deep())
        if depth < 0:  # The parser stops here, and says why.
            return
