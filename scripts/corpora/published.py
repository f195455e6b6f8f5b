"""Corpora in the forms in which they are published: Parquet files, tars and manifests."""

import io
import json
import os
import tarfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

GROUP_ROWS = 100
"""`datasets` puts this many images in a row group."""


def write_parquet(path: Path, images: Sequence[tuple[str, bytes]], *, captions: bool) -> Path:
    """Write named images as `datasets` does: as structs, without compression or a dictionary."""
    columns = {"image": [{"bytes": data, "path": name} for name, data in images]}
    if captions:
        columns["text"] = [f"a picture named {name}" for name, _ in images]
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(
        pa.table(columns),
        path,
        row_group_size=GROUP_ROWS,
        compression={"image.bytes": "none", "image.path": "none", "text": "snappy"},
        use_dictionary=["text"],
        write_page_index=True,
    )
    return path


def write_tar(path: Path, members: Iterable[tuple[str, bytes]]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, data in members:
            header = tarfile.TarInfo(name)
            header.size = len(data)
            tar.addfile(header, io.BytesIO(data))
    return path


def link_copies(original: Path, count: int) -> Path:
    """Give a file further names until its folder has `count`, and return that folder."""
    for number in range(1, count):
        os.link(original, original.with_stem(f"{original.stem}-{number:06d}"))
    return original.parent


def tiny_images(count: int) -> list[tuple[str, bytes]]:
    """Return names for one PNG of 4x4, which is enough for planning."""
    Image.new("RGB", (4, 4)).save(file := io.BytesIO(), "PNG")
    return [(f"{number:06d}.png", file.getvalue()) for number in range(count)]


def write_tree(root: Path, folders: int, files: int) -> Path:
    """Write folders of tiny images. Those of one folder are hard links to one file."""
    [(name, data)] = tiny_images(1)
    for number in range(folders):
        (folder := root / f"{number:05d}").mkdir(parents=True)
        (folder / name).write_bytes(data)
        link_copies(folder / name, files)
    return root


def write_manifests(folder: Path, tree: Path) -> Path:
    """Write a captioned manifest for each folder of a tree, with paths from the tree's root."""
    folder.mkdir(parents=True)
    for listed in tree.iterdir():
        paths = (f"{listed.name}/{name}" for name in sorted(os.listdir(listed)))
        rows = ({"image_path": path, "caption": f"a picture named {path}"} for path in paths)
        (folder / f"{listed.name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder
