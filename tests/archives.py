"""Archives that tests make for themselves, and what becomes of them."""

import io
import json
import tarfile
import zipfile

import shardprep
from tests.commands import rejections
from tests.corpora import picture


def jpeg(number, size=None):
    picture(number, size).save(data := io.BytesIO(), "JPEG")
    return data.getvalue()


def files_in(folder):
    """In reverse, as an archive need not be sorted."""
    paths = sorted((path for path in folder.rglob("*") if path.is_file()), reverse=True)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def write_tar(path, members):
    """`members` are names with their bytes, or with a `TarInfo` for one that has none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, data in members.items() if isinstance(members, dict) else members:
            if isinstance(data, tarfile.TarInfo):
                tar.addfile(data.replace(name=name))
            else:
                info = tarfile.TarInfo(name)
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))
    return path


def write_zip(path, members, method=zipfile.ZIP_DEFLATED):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def write_img2dataset(folder, shards, each=3):
    for shard in shards:
        members = {}
        for key in (f"{shard:05}{number:04}" for number in reversed(range(each))):
            members[f"{key}.jpg"] = jpeg(int(key))
            members[f"{key}.json"] = json.dumps({"key": key, "caption": "old"}).encode()
            members[f"{key}.txt"] = b"read this page"
        write_tar(folder / f"{shard:05}.tar", members)
        (folder / f"{shard:05}.parquet").write_bytes(b"PAR1")
        (folder / f"{shard:05}_stats.json").write_text("{}")
    return folder


def prepared(source, out, recipe=None, **options):
    """The samples by id, and the rejections by source."""
    recipe = recipe or shardprep.Naflex(max_patches=4)
    shardprep.prepare(recipe, source, out, workers=1, **options)
    rejected = rejections(out)
    samples = {sample["__id__"]: sample for sample in shardprep.open(out)}
    return samples, {each["source"]: each["reason"] for each in rejected}


def shards_of(out):
    found = [path.read_bytes() for path in sorted(out.glob("shard-*.tar"))]
    assert found
    return found
