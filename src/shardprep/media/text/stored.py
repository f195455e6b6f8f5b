"""A tokenizer among a dataset's assets. It is plain data, and names nothing to load."""

import json
from collections.abc import Mapping

from shardprep.errors import DatasetError
from shardprep.media.text.spec import TokenizerSpec

DEFINITION = "tokenizer.json"
_SPEC = "tokenizer_spec.json"


def tokenizer_assets(spec: TokenizerSpec) -> dict[str, bytes]:
    rest = spec.__getstate__()
    return {DEFINITION: rest.pop("definition").encode(), _SPEC: json.dumps(rest).encode()}


def stored_tokenizer(assets: Mapping[str, bytes]) -> TokenizerSpec:
    try:
        rest = json.loads(assets[_SPEC])
        frame = {end: tuple(rest[end]) for end in ("prefix", "suffix")}
        return TokenizerSpec(definition=assets[DEFINITION].decode(), **rest | frame)
    except (KeyError, TypeError, ValueError) as error:
        raise DatasetError("the dataset holds no tokenizer.\nPrepare it again.") from error
