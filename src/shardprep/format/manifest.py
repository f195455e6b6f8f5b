"""manifest.json: what a dataset is. It is written last, so it also says that the job finished."""

import dataclasses
import json
import typing
from typing import Any

from xxhash import xxh3_64_hexdigest

from shardprep.errors import DatasetError, MissingFileError
from shardprep.format.damage import damaged
from shardprep.format.layout import MANIFEST, PLAN
from shardprep.format.values import check_depth, is_count, is_digest, is_tally, parse_json
from shardprep.storage import WORK, Folder

FORMAT = "shardprep"
FORMAT_VERSION = 1

_LARGEST = 1 << 26


@dataclasses.dataclass(frozen=True)
class Manifest:
    recipe: str
    recipe_version: int
    options: dict[str, Any]
    facts: dict[str, Any]
    libraries: dict[str, str]
    compress: str
    samples: int
    rejected: int
    records: int
    shards: int
    bytes: int
    counts: dict[str, int]
    """The recipe's own totals."""
    appends: int
    """How often shards were added. This is the edition, which names the shard table."""
    job: str
    """A digest of the recipe, its options, and the inputs and shards of the latest job."""
    fingerprint: str
    """The checksum of the shard table, and through it of every index and shard."""
    assets: str = ""
    """The checksum of the file of assets, if there is one."""


def pack_manifest(manifest: Manifest) -> bytes:
    content = {"format": FORMAT, "format_version": FORMAT_VERSION, **dataclasses.asdict(manifest)}
    return (json.dumps({**content, "checksum": _checksum(content)}, indent=2) + "\n").encode()


def has_manifest(folder: Folder) -> bool:
    """Whether the folder has a manifest.json of this project's, of any version."""
    try:
        return _load(folder).get("format") == FORMAT
    except (MissingFileError, ValueError):
        return False


def read_manifest(folder: Folder) -> Manifest:
    label = folder.label(MANIFEST)
    try:
        content = _load(folder)
    except MissingFileError:
        raise _explain_absence(folder) from None
    except ValueError as error:
        raise damaged(label, f"it is not a JSON object ({error})") from error
    if content.get("format") != FORMAT:
        raise DatasetError(
            f"{label} was not written by shardprep.\nGive the output folder of a prep command."
        )
    if content.get("format_version") != FORMAT_VERSION:
        raise DatasetError(
            f"{label} is in format {content.get('format_version')!r}, and this release reads "
            f"format {FORMAT_VERSION}.\nUpgrade shardprep to read it."
        )
    # The options decide how samples are normalised, so a changed digit would be a silent misread.
    if content.pop("checksum", None) != _checksum(content):
        raise damaged(label, "it fails its checksum")
    content.setdefault("assets", "")
    for name, hint in typing.get_type_hints(Manifest).items():
        value = content.get(name)
        if not (
            is_count(value) if hint is int else type(value) is (typing.get_origin(hint) or hint)
        ):
            raise damaged(label, f"its entry {name!r} is missing or of the wrong type")
    if not is_tally(content["counts"]):
        raise damaged(label, "its counts are not whole numbers")
    if not is_digest(content["fingerprint"]):
        raise damaged(label, "its fingerprint is not 16 hexadecimal digits")
    if content["assets"] and not is_digest(content["assets"]):
        raise damaged(label, "the checksum of its assets is not 16 hexadecimal digits")
    return Manifest(**{field.name: content[field.name] for field in dataclasses.fields(Manifest)})


def _checksum(content: dict[str, Any]) -> str:
    return xxh3_64_hexdigest(json.dumps(content, sort_keys=True, separators=(",", ":")).encode())


def _load(folder: Folder) -> dict[str, Any]:
    data = folder.read(MANIFEST) if folder.remote else folder.read_range(MANIFEST, 0, _LARGEST + 1)
    if len(data) > _LARGEST:
        raise ValueError("it is too large")
    content = parse_json(data)
    if not isinstance(content, dict):
        raise ValueError(f"it holds a {type(content).__name__}")
    check_depth(content)
    return content


def _explain_absence(folder: Folder) -> DatasetError:
    if folder.has(PLAN) or WORK in folder.names():
        return DatasetError(
            f"{folder.label()} is unfinished: it has no {MANIFEST}.\n"
            "Run the prep command that began it again; it resumes. After parts, run prep merge."
        )
    return DatasetError(
        f"{folder.label()} is not a dataset: there is no {folder.label(MANIFEST)}.\n"
        "Give the output folder of a prep command."
    )
