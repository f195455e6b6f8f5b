"""COCO's captions: one JSON object that lists images, and apart from them their captions."""

import json
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from shardprep.errors import BadInputError, OptionError, SourceError
from shardprep.interface import Survey
from shardprep.sources.archives import is_archive, list_archive, list_whole_archive
from shardprep.sources.files import FileSource
from shardprep.sources.folders import is_folder
from shardprep.sources.manifests import TableSource
from shardprep.sources.model import Row, Source
from shardprep.sources.splits import DEFAULT_SPLIT, choose_split, refuse_split
from shardprep.sources.stamps import exists, stamp_file
from shardprep.sources.tables import TableFile, TableRow
from shardprep.sources.tables.columns import Columns, show
from shardprep.sources.tables.jsonl import is_whole
from shardprep.sources.trees import ArchiveTree, FolderTree, Tree
from shardprep.storage import base_name, is_url, join_path, redact

LARGEST_FILE = 500_000_000
"""The file is parsed whole. COCO's largest file of captions has under 100 MB."""

_HEAD_BYTES = 1 << 16
_IMAGES_TRIED = 20
_OPENS = re.compile(r'\s*\{\s*"(info|licenses|images|annotations|categories|type)"\s*:')
_CAPTIONS_FILE = re.compile(r"(?:annotations/)?captions_([^/]+)\.json")
_OTHER_FILE = re.compile(r"(instances|person_keypoints|panoptic|stuff)_.*")
_OTHER_KEYS = {"keypoints": "keypoints", "segments_info": "panoptic", "bbox": "instances"}


def coco_file(source: TableSource, survey: Survey) -> Source | None:
    """Recognise a COCO annotations file."""
    found = _open(source, source.path, ())
    if found:
        refuse_split(redact(source.path), source.options.split)
    return found


def coco_folder(source: FileSource, first: Sequence[str], survey: Survey) -> Source | None:
    """Recognise a folder with `annotations/captions_SPLIT.json`, or that of the annotations."""
    files = {found[1]: path for path in first if (found := _CAPTIONS_FILE.fullmatch(path))}
    if source.kind != "folder" or not _wants_images(source):
        return None
    if not any(_opens_as_coco(join_path(source.home, path)) for path in files.values()):
        return None
    # The year may be left out, if only one has that split.
    asked = source.options.split
    short = {"validation": "val"}.get(asked or "", asked or DEFAULT_SPLIT)
    years = [name for name in files if name.rstrip("0123456789") == short]
    split = years[0] if len(years) == 1 and asked not in files else asked
    path = files[choose_split(redact(source.path), files, split, survey)]
    return _open(source, join_path(source.home, path), [path])


def _wants_images(source: Source) -> bool:
    schema = source.schema
    has_one_file = len(schema.media) == 1 or schema.whole_rows
    return has_one_file and any(role.name == "image" for role in schema.roles)


def _opens_as_coco(path: str) -> bool:
    if not base_name(path).lower().endswith(".json") or not (is_url(path) or os.path.isfile(path)):
        return False
    head = TableFile.at(path).read(0, _HEAD_BYTES).decode("utf-8-sig", "replace")
    line, _, rest = head.strip().partition("\n")
    return bool(_OPENS.match(head)) and not (rest and is_whole(line))  # That would be JSONL.


def _open(source: Source, path: str, tables: Sequence[str]) -> "CocoCaptions | None":
    if not _wants_images(source) or not _opens_as_coco(path):
        return None
    stored = TableFile.at(path)
    if other := _OTHER_FILE.fullmatch(base_name(path)):  # It may be too large to look into.
        raise _no_captions(stored.name, other[1])
    if stored.stamp.size > LARGEST_FILE:
        raise SourceError(
            f"{stored.name} has {stored.stamp.size:,} bytes, and a COCO file may have "
            f"{LARGEST_FILE:,}.\nWrite it as JSONL, with a file_name and a caption in each row."
        )
    if (parsed := parse_captions(stored.name, stored.read(0, stored.stamp.size))) is None:
        return None
    if source.options.columns:
        raise OptionError(
            f"{stored.name} is COCO's, whose columns are known.\nLeave out --columns."
        )
    where = source.path, source.home, source.root
    return CocoCaptions("manifest", *where, source.schema, source.options, tables, *parsed)


def parse_captions(name: str, data: bytes) -> tuple[list[Any], dict[str, list[str]]] | None:
    """Return the images, and the captions by image id. None means that it is other JSON."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError) and error.msg == "Extra data":
            return None
        raise SourceError(f"{name} is not valid JSON: {error}.\nDownload it again.") from None
    images = document.get("images") if isinstance(document, dict) else None
    if not isinstance(images, list) or not any(isinstance(each, dict) for each in images):
        return None
    if not isinstance(annotations := document.get("annotations"), list) or not annotations:
        raise SourceError(
            f"{name} lists images as COCO does, but has no annotations.\n"
            "Give a captions_*.json, or the folder of the images to take them alone."
        )
    captions: dict[str, list[str]] = {}
    for number, each in enumerate(annotations, 1):
        keys = each if isinstance(each, dict) else {}
        if not isinstance(keys.get("caption"), str) or "image_id" not in keys:
            kinds = [kind for key, kind in _OTHER_KEYS.items() if key in keys]
            if kinds and "caption" not in keys:
                raise _no_captions(name, kinds[0])
            raise SourceError(
                f"{name}: annotation {number} is {show(each)}.\n"
                "Give each an image_id, and a caption that is a string."
            )
        captions.setdefault(str(keys["image_id"]), []).append(keys["caption"])
    return images, captions


def _no_captions(name: str, kind: str) -> SourceError:
    return SourceError(
        f"{name} is COCO's {kind.removeprefix('person_')} file, which has no captions.\n"
        "Give a captions_*.json, or the folder of the images to take them alone."
    )


@dataclass
class CocoCaptions(TableSource):
    """Gives a row for each image, whose `caption` lists all of its captions.

    A schema whose text has another name, and is one string, gets the first of them there.
    """

    images: Sequence[Any] = ()
    captions: dict[str, list[str]] = field(default_factory=dict)
    _folder: str = field(default="", init=False)
    """The folder of the images, in the tree that has them."""

    def rows(self, survey: Survey) -> Iterator[Row]:
        ids = {str(each.get("id")) for each in self.images if isinstance(each, dict)}
        if strays := [image for image in self.captions if image not in ids]:
            survey.warnings.append(
                f"{self._paths()[0][0]} has captions for {len(strays):,} image ids that it does "
                f"not list, such as {strays[0]}, and they are not read.\nAdd those to its images."
            )
        return super().rows(survey)

    def table_rows(self, path: str, optional: Sequence[str] = ()) -> Iterator[TableRow]:
        schema, media = self.schema, self.schema.media[0]
        text = next((role.column for role in schema.roles if role.name == "text"), "caption")
        columns = Columns([media, "id"], (), schema.numeric, aliases={"file_name": media})
        for number, image in enumerate(self.images):
            try:
                fields = columns.fields_of(image if isinstance(image, dict) else {})
            except BadInputError as error:
                yield TableRow(number, number + 1, {}, str(error))
                continue
            problem, captions = columns.check(fields), self.captions.get(str(fields.get("id")), [])
            if isinstance(name := fields.get(media), str):
                fields[media] = join_path(self._folder, name)
            if captions:
                fields[text] = captions[0]
            yield TableRow(number, number + 1, fields | {"caption": captions}, problem)

    def _numbered_rows(self) -> Iterator[Any]:
        """Count images, as the file is one line. Their paths start at the root, not at the file."""
        place = f"{self._paths()[0][0]} image"
        return (each._replace(place=place, folder="") for each in super()._numbered_rows())

    def _tree(self) -> Tree:
        """Find the images in the first of their usual places that has any of the first few."""
        name = self._paths()[0][0]
        split = base_name(name).removesuffix(".json").removeprefix("captions_")
        listed = (each.get("file_name") for each in self.images if isinstance(each, dict))
        tried = [each for each in listed if isinstance(each, str)][:_IMAGES_TRIED]
        for tree, start in self._trees(os.path.dirname(name), split):
            for folder in (split, f"images/{split}", "images", ""):
                self._folder = posixpath.join(start, folder)
                if any(_has(tree, join_path(self._folder, each)) for each in tried):
                    return tree
        raise SourceError(
            f"the images of {name}, such as {show(tried[0] if tried else None)}, are not in a "
            f"folder {split} or a {split}.zip near {redact(self.root)}.\n"
            "Name their folder or their zip with --data-root."
        )

    def _trees(self, beside: str, split: str) -> Iterator[tuple[Tree, str]]:
        """Yield each tree in which the images may be, and a folder in it from which to look."""
        root, kind, limits = self.root, self.schema.files, self.options.limits
        if is_archive(base_name(root)) and not is_folder(root):
            yield ArchiveTree(root, list_whole_archive(root, kind, limits), kind), ""
            return
        above = "" if beside else ".."
        starts = [""] if self.options.data_root else [above, beside]
        yield from ((FolderTree(root, kind), start) for start in starts)
        for start in starts:
            for path in (posixpath.join(start, at, f"{split}.zip") for at in ("", "images")):
                if exists(full := join_path(root, path)):
                    archive = list_archive(full, stamp_file(root, path), kind, limits)
                    yield ArchiveTree(root, archive, kind), ""


def _has(tree: Tree, path: str) -> bool:
    try:
        return bool(tree.find(path))
    except BadInputError:
        return False
