"""The README of a dataset. Without its header, Hugging Face `datasets` loads the wrong files."""

import re

from xxhash import xxh3_64_hexdigest

from shardprep.format.manifest import Manifest

_TEMPLATE = """\
---
configs:
- config_name: default
  data_files:
  - split: train
    path: shard-*.tar
tags:
- webdataset
- shardprep
---

# {recipe} dataset

WebDataset shards written by `prep {recipe}`. `manifest.json` has the options.

| Samples | Shards | Bytes | Rejected inputs |
| --- | --- | --- | --- |
| {samples:,} | {shards:,} | {bytes:,} | {rejected:,} |

```python
import shardprep

for batch in shardprep.loader("path/to/this/folder", batch_size=64, shuffle=True):
    ...
```

"""
_SEAL = re.compile(rb"(.*)<!-- generated ([0-9a-f]{16}) -->\n", re.DOTALL)


def pack_card(manifest: Manifest) -> bytes:
    text = _TEMPLATE.format_map(vars(manifest)).encode()
    return text + f"<!-- generated {xxh3_64_hexdigest(text)} -->\n".encode()


def is_unedited_card(data: bytes) -> bool:
    """A card that its owner has written in is theirs, and is never replaced."""
    sealed = _SEAL.fullmatch(data)
    return sealed is not None and xxh3_64_hexdigest(sealed[1]) == sealed[2].decode()
