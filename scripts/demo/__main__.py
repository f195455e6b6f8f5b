"""For each recipe: make a corpus, prepare it, and train on it."""

import importlib
import shutil
from pathlib import Path

import torch

# Each names a module here with `run(folder)`.
RECIPES = ("naflex", "docs", "speech", "triples", "patches")
OUTPUT = Path(__file__).resolve().parents[2] / "build" / "demo"


def main() -> None:
    # The models are so small that more threads would only wait for each other.
    torch.set_num_threads(1)
    for recipe in RECIPES:
        print(f"== {recipe} ==", flush=True)
        folder = OUTPUT / recipe
        if folder.exists():
            shutil.rmtree(folder)
        folder.mkdir(parents=True)
        torch.manual_seed(0)
        importlib.import_module(f"scripts.demo.{recipe}").run(folder)
    print(f"The corpora and their shards are in {OUTPUT}.")


if __name__ == "__main__":
    main()
