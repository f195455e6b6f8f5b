"""Tiny datasets of every recipe, each in one shard."""

import json
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

import shardprep
from scripts.demo.wordpiece import write_tokenizer


class Letters(shardprep.FileRecipe):
    name = "fuzzed-letters"
    suffixes = ".txt"

    def encode(self, data):
        return {"letters": np.frombuffer(data, np.uint8).astype(np.int64), "size": len(data)}


def _write_sources(root: Path) -> None:
    pixels = np.random.default_rng(0).integers(0, 256, (20, 28, 3), np.uint8)
    for folder in ("input", "target"):
        (root / "frames" / folder).mkdir(parents=True)
        for number in range(3):
            Image.fromarray(pixels + number).save(root / "frames" / folder / f"{number}.png")
    for number in range(3):
        soundfile.write(root / f"{number}.wav", np.arange(80 + number, dtype=np.int16), 8000)
        (root / f"{number}.txt").write_text("letters" * (number + 1))
    rows = [
        {"image_path": f"frames/input/{n}.png", "text": "<image> who", "score": n, "labels": [n]}
        for n in range(4)  # The last is rejected.
    ]
    tables = {
        "rows.jsonl": map(json.dumps, rows),
        "wav.scp": (f"u{n} {n}.wav" for n in range(3)),
        "text": (f"u{n} who is" for n in range(3)),
        "rttm": (f"SPEAKER u{n} 1 0.001 0.005 <NA> <NA> s{n} <NA> <NA>" for n in range(3)),
        "rows.tsv": ["who\tshe is\tit", "is it\tit is\tshe", "bad", "she\twho\tis is is"],
    }
    for name, lines in tables.items():
        (root / name).write_text("\n".join(lines) + "\n")
    write_tokenizer(root / "tokenizer", ["who she is it"])


def prepare_originals(root: Path) -> dict[str, Path]:
    _write_sources(root)
    tokenizer, rows, frames = str(root / "tokenizer"), root / "rows.jsonl", root / "frames"
    jobs = {
        "naflex": (shardprep.Naflex(patch_size=4, max_patches=6), rows),
        "zstd": (shardprep.Naflex(patch_size=4, max_patches=6), rows),
        "docs": (shardprep.Docs(tokenizer=tokenizer, tile_size=8, image_tokens_per_tile=1), rows),
        "patches": (shardprep.Patches(patch_size=8, jitter=2, live_jitter=True), frames),
        "frames": (shardprep.Patches(whole_frames=True), frames),
        "speech": (shardprep.Speech(data=[(root / "rttm", "turns", "rttm")]), root),
        "triples": (shardprep.Triples(tokenizer=tokenizer), root / "rows.tsv"),
        "letters": (Letters(), root),
    }
    outs = {name: root.with_name(f"{root.name}-{name}") for name in jobs}
    for name, (recipe, source) in jobs.items():
        compress = "zstd" if name == "zstd" else "none"
        shardprep.prepare(
            recipe, source, outs[name], workers=1, shard_size="1GB", compress=compress
        )
    return outs
