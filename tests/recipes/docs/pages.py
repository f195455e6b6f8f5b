"""Manifests of pages, and a tokenizer small enough to read its ids by eye."""

import json

from tokenizers import Tokenizer, models, pre_tokenizers

import shardprep
from tests.commands import rejections
from tests.corpora import picture

WORDS = ["<unk>", "</s>", "read", "this", "page", "total", "is", "five", "{", "}", '"', ":"]
SIZES = [(20, 12), (40, 20), (90, 120)]  # One, three and five tiles of 32.


def write_tokenizer(folder, **settings):
    """It has an end-of-text token, but no padding token."""
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "</s>", **settings}))
    return folder


def write_manifest(root, rows):
    for number in range(len(rows)):
        picture(number, SIZES[number % 3]).save(root / f"{number}.png")
    lines = [json.dumps({"image_path": f"{n}.png", **row}) for n, row in enumerate(rows)]
    (root / "rows.jsonl").write_text("\n".join(lines))
    return root / "rows.jsonl"


def small_recipe(root, **options):
    tokenizer = options.pop("tokenizer", None) or write_tokenizer(root / "tokenizer")
    return shardprep.Docs(
        **{"tile_size": 32, "image_tokens_per_tile": 1, **options}, tokenizer=tokenizer
    )


def run(root, source, **options):
    """The dataset, its rejections by source, and the warnings."""
    summary = shardprep.prepare(small_recipe(root, **options), source, root / "out", workers=1)
    rejected = rejections(root / "out")
    reasons = {each["source"]: each["reason"] for each in rejected}
    return shardprep.open(root / "out"), reasons, "\n".join(summary.warnings)


def spelled(ids):
    return " ".join("_" if n == -100 else [*WORDS, "<image>"][n] for n in ids.tolist())
