"""Write this release's datasets for later ones to open: `python -m tests.format.released.write`.

Run it once for each new version of the format. The folders of earlier versions never change.
"""

import contextlib
import itertools
import json
import tempfile
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_hexdigest

import shardprep
from scripts.demo.wordpiece import write_tokenizer
from shardprep.format.manifest import FORMAT_VERSION
from tests.corpora import write_photos
from tests.recipes.docs.pages import small_recipe, write_manifest
from tests.recipes.patches.frames import write_frames
from tests.recipes.speech.corpus import write_kaldi_folder

HERE = Path(__file__).parent


def described(value):
    """A sample or a batch as JSON, with a digest in place of each array."""
    if isinstance(value, dict):
        return {name: described(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(described, value))
    if hasattr(value, "shape"):
        array = np.asarray(value)
        return f"{array.dtype} {array.shape} {xxh3_64_hexdigest(array.tobytes())}"
    return value


def loader_of(out):
    return shardprep.loader(out, batch_size=2, shuffle=True, with_ids=True)


def write_datasets(target):
    root = Path()
    write_photos(root / "photos", 4)
    (root / "photos/empty.jpg").touch()
    shardprep.prepare("naflex", "photos", target / "naflex", max_patches=2, patch_size=4, limit=2)
    shardprep.prepare(
        "naflex", "photos", target / "naflex", max_patches=2, patch_size=4, append=True
    )
    rows = [{"text": "read <image>" + " five" * n, "labels": {"total": n}} for n in range(3)]
    recipe = small_recipe(root, tile_size=8, answer="labels")
    shardprep.prepare(recipe, write_manifest(root, rows), target / "docs", compress="zstd")
    recipe = shardprep.Patches(patch_size=4, jitter=2, live_jitter=True)
    shardprep.prepare(recipe, write_frames(root / "frames", [(20, 20)]), target / "patches")
    shardprep.prepare("speech", write_kaldi_folder(root / "data", 3), target / "speech")
    lines = ["who wrote it\tshe did\tnot this", "one field", *["why\tbecause of it\tno"] * 3]
    (root / "rows.tsv").write_text("\n".join(lines))
    write_tokenizer(root / "words", lines)
    shardprep.prepare("triples", "rows.tsv", target / "triples", tokenizer="words")


def expectations(out):
    loader = loader_of(out)
    list(itertools.islice(loader, 1))
    return {
        "samples": described(list(shardprep.open(out))),
        "batches": described(list(loader_of(out))),
        "state after one batch": loader.state_dict(),
    }


if __name__ == "__main__":
    target = HERE.resolve() / str(FORMAT_VERSION)
    target.mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_datasets(target)
    for out in list(target.iterdir()):
        out.with_suffix(".json").write_text(json.dumps(expectations(out), indent=1) + "\n")
