"""A loop with a collective in each step. As a script, it stops in mid-epoch and waits to die."""

import datetime
import itertools
import json
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import shardprep

RECIPES = ["docs", "naflex", "patches", "speech", "triples"]
EPOCH = 3


def loaders(datasets, batch_size):
    options = {"shuffle": True, "seed": 5, "with_ids": True, "num_workers": 2}
    made = {name: shardprep.loader(datasets / name, batch_size, **options) for name in RECIPES}
    photos = shardprep.open(datasets / "naflex")
    made["by length"] = shardprep.loader(photos, max_batch_length=20 * batch_size, **options)
    made["mix"] = shardprep.loader(shardprep.mix(photos.split(0.25)), batch_size, **options)
    return made


def train(batches):
    steps = []
    for ids, _ in batches:
        dist.all_reduce(stepping := torch.ones(1))
        assert stepping == dist.get_world_size()
        steps.append(ids)
    return steps


def leave(folder, report):
    (draft := folder / f"{dist.get_rank()}.draft").write_text(json.dumps(report))
    draft.rename(draft.with_suffix(".json"))


def resume(datasets, checkpoints):
    report = {}
    for name, loader in loaders(datasets, batch_size=3).items():
        loader.load_state_dict(json.loads((checkpoints / f"{name}.state").read_text()))
        report[name] = {"epoch": loader.epoch, "length": len(loader), "loops": []}
        for epoch in range(loader.epoch, EPOCH + 2):
            loader.set_epoch(epoch)
            report[name]["loops"].append(train(loader))
    return report


def main(datasets, folder):
    made = loaders(datasets, batch_size=2)
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=90))
    report, unfinished = {}, []
    for name, loader in made.items():
        loader.set_epoch(EPOCH)
        unfinished.append(loop := iter(loader))
        report[name] = {"saved": train(itertools.islice(loop, 2)), "state": loader.state_dict()}
        if dist.get_rank() == 0:
            (folder / f"{name}.state").write_text(json.dumps(loader.state_dict()))
        report[name]["lost"] = train(itertools.islice(loop, 3))
    leave(folder, report)
    signal.pause()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
