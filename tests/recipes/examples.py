"""For each recipe, a function that writes a small source and returns the recipe and its path."""

import json

import shardprep
from tests.corpora import write_photos
from tests.recipes.docs.pages import small_recipe, write_manifest
from tests.recipes.patches.frames import write_frames
from tests.recipes.speech.corpus import write_kaldi_folder
from tests.recipes.triples.plain import make_rows, write_rows


def naflex(root):
    rows = [
        {"image_path": name, "score": number / 7, "caption": f"photo {number}"}
        for number, name in enumerate(write_photos(root / "photos", 20))
    ]
    (root / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return shardprep.Naflex(max_patches=20, data_root=root / "photos"), root / "rows.jsonl"


def docs(root):
    rows = [{"text": "<image>" + " five" * n, "labels": {"n": n}} for n in range(20)]
    return small_recipe(root, answer="labels"), write_manifest(root, rows)


def patches(root):
    recipe = shardprep.Patches(patch_size=16, jitter=4, live_jitter=True)
    return recipe, write_frames(root / "frames", [(120, 100), (90, 130), (100, 100)])


def speech(root):
    return shardprep.Speech(), write_kaldi_folder(root / "data", 20)


def triples(root):
    return shardprep.Triples(), write_rows(root / "rows.tsv", make_rows(400))


EXAMPLES = {
    "docs": docs,
    "naflex": naflex,
    "patches": patches,
    "speech": speech,
    "triples": triples,
}
