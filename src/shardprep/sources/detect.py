"""The one place that tells what kind of source a path names."""

import os
import re
import sys

from shardprep.errors import BadInputError, OptionError, SourceError
from shardprep.interface import Survey
from shardprep.interface.limits import Limits
from shardprep.sources.archives import is_archive
from shardprep.sources.files import FileSource
from shardprep.sources.folders import is_folder, is_wanted, split_pattern
from shardprep.sources.manifests import ManifestSource
from shardprep.sources.model import Blob, FileKind, Schema, Source, SourceOptions
from shardprep.sources.stamps import stamp_file
from shardprep.storage import base_name, is_url, local_path, parent_path, redact

_TABLE_NAME = re.compile(
    r"\.(parquet|([ct]sv|jsonl?|ndjson)(\.(gz|zstd?|xz|bz2))?)$", re.IGNORECASE
)
_TABLES = FileKind("table", lambda name: bool(_TABLE_NAME.search(name)))


def open_source(path: str, schema: Schema, options: SourceOptions) -> Source:
    """Return the source at a path, a URL or a pattern. It is a manifest if it is nothing else."""
    if split := split_pattern(path):
        return FileSource("pattern", path, split[0], schema, options, split[1])
    if is_folder(path):
        return FileSource("folder", path, path, schema, options)
    if is_archive(base_name(path)):
        return FileSource("archive", path, path, schema, options)
    root = local_path(options.data_root or parent_path(path) or ".")
    return ManifestSource("manifest", path, root, schema, options)


def check_source(source: Source) -> None:
    """Refuse a lone media file, and a manifest's options for a source that is no manifest."""
    shown, options = redact(source.path), source.options
    if source.kind != "manifest" and (options.data_root or options.encoding):
        kind = f"{'an' if source.kind == 'archive' else 'a'} {source.kind}"
        raise OptionError(f"--data-root and --encoding are for a manifest, and {shown} is {kind}.")
    is_file = is_url(source.path) or os.path.isfile(source.path)
    if source.kind == "manifest" and is_file and is_wanted(source.schema.files, source.path):
        raise SourceError(f"{shown} is one input.\nGive a folder of them, or a manifest.")


def list_tables(path: str, survey: Survey) -> tuple[str, list[Blob]]:
    """Return the root and the blobs of a table, or of the tables in a folder, pattern or archive.

    `open_blob` opens them. One that cannot be read is a SourceError, as its rows cannot be counted.
    """
    streamed = SourceOptions(limits=Limits(max_member_size=sys.maxsize))
    source = open_source(path, Schema(_TABLES), streamed)
    if source.kind == "manifest":
        try:
            return ".", [Blob(stamp_file(".", path))]
        except BadInputError as error:
            raise SourceError(f"{redact(path)}: {error}.\nCheck the path.") from None
    blobs = []
    for row in source.rows(survey):
        if row.problem:
            raise SourceError(f"{row.where} in {redact(path)}: {row.problem}.")
        blobs.append(row.blobs[0])
    if not blobs:
        raise SourceError(
            f"{redact(path)} holds no table.\n"
            "Give a file, or files whose names end in .tsv, .csv, .jsonl, .json or .parquet."
        )
    return source.root, blobs
