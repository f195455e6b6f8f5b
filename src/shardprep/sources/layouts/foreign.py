"""Sources that are not read. Each is refused by its name, with a way to one that is."""

import os
import re
from collections.abc import Sequence

from shardprep.errors import SourceError
from shardprep.sources.archives import is_archive
from shardprep.sources.model import Source
from shardprep.storage import base_name, redact

_WRITE = "and write each sample's file with a .txt or .json beside it, in a folder or in tars."
_FORMATS = (
    (r".*\.(mdb|lmdb)", "an LMDB database", f"Read it with the lmdb package, {_WRITE}"),
    (
        # ImageNet's have no extension.
        r".*\.tfrec(ords?)?([-._].*)?|train-[0-9]{5}-of-01024|validation-[0-9]{5}-of-00128",
        "a TFRecord file",
        f"Read it with tf.data.TFRecordDataset, {_WRITE}",
    ),
    (
        r".*\.mds(\.\w+)?",
        "a shard of MosaicML's MDS",
        f"Read it with streaming.StreamingDataset, {_WRITE}",
    ),
)
_HUB_NAME = re.compile(r"[A-Za-z0-9][\w.-]*/[\w.-]+")
_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]+$")


def refuse_hub_name(path: str) -> None:
    """Refuse a path that does not exist and reads as the name of a data set on the hub."""
    is_name = _HUB_NAME.fullmatch(path) and not _EXTENSION.search(path)
    if is_name and not os.path.lexists(os.path.dirname(path)):
        raise SourceError(
            f"{path} does not exist.\nCheck the path. If it names a data set on the Hugging Face "
            f"hub, give hf://datasets/{path} to read it in place, or download it and give its "
            f"folder: hf download {path} --repo-type dataset --local-dir {os.path.basename(path)}"
        )


def refuse_foreign_file(path: str) -> None:
    """Refuse a file whose name is that of a format which is not read."""
    _refuse_by_name(redact(path), base_name(path))


def refuse_foreign_folder(source: Source, first: Sequence[str]) -> None:
    """Refuse a folder or a pattern whose first files include such a format, and no input."""
    if not any(source.schema.files.by_name(path) or is_archive(path) for path in first):
        for path in first:
            _refuse_by_name(f"{path} in {redact(source.path)}", base_name(path))


def _refuse_by_name(shown: str, name: str) -> None:
    for pattern, kind, fix in _FORMATS:
        if re.fullmatch(pattern, name):
            raise SourceError(f"{shown} is {kind}, which shardprep does not read.\n{fix}")
