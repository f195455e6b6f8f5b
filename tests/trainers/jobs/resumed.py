"""Resumes the job of `plain.py`, and then tries Accelerate on the same two processes."""

import datetime
import itertools
import sys
from pathlib import Path

import plain
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, IterableDataset

import shardprep


class Chained(IterableDataset):
    """A user's own dataset, which hides the loader from Accelerate."""

    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        return iter(self.loader)


def outcome(batches):
    """The first pixels of each sample, as Accelerate dispatches no ids; or the refusal."""
    try:
        return [row for batch in batches for row in batch.tolist()]
    except shardprep.OptionError as error:
        return str(error)


def patches_of(batch):
    return batch["patches"].flatten(1)[:, :48]


def with_accelerate(photos, folder):
    # Imported here, as spawned workers import this script and have no use for it.
    from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches

    def accelerator(**options):
        return Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**options))

    def loader(**options):
        return shardprep.loader(photos, 2, shuffle=True, normalize=False, **options)

    def wrapped(source, **options):
        return DataLoader(source, batch_size=None, collate_fn=patches_of, **options)

    def checkpointed():
        own = accelerator()
        batches = own.prepare(loader(with_ids=True, device=own.device))
        own.register_for_checkpointing(batches)
        return own, batches

    report = {}
    first, batches = checkpointed()
    batches.set_epoch(3)
    report["saved"] = plain.train(itertools.islice(batches, 2))
    first.save_state(folder / "accelerate")
    first.wait_for_everyone()
    second, batches = checkpointed()
    second.load_state(folder / "accelerate")
    report["epoch"], report["loops"] = batches.epoch, [plain.train(batches) for _ in range(2)]

    on, off = accelerator(dispatch_batches=True), accelerator(dispatch_batches=False)
    spawn = {"num_workers": 1, "multiprocessing_context": "spawn"}
    report["twice"] = {
        f"{name}, {way}": outcome(each.prepare(wrapped(loader(), **options)))
        for name, each in {"dispatched": on, "sharded": off}.items()
        for way, options in {"no workers": {}, "fork": {"num_workers": 2}, "spawn": spawn}.items()
    }
    for way, options in {"no workers": {}, "fork": {"num_workers": 2}}.items():
        hidden = DataLoader(Chained(loader()), **options)
        report["twice"][f"hidden, {way}"] = outcome(off.prepare(hidden))

    report["uneven"] = outcome(on.prepare(wrapped(loader(world_size=1, max_batch_length=50))))

    dataset = shardprep.open(photos, normalize=False)
    report["once"] = {
        "world_size=1": outcome(on.prepare(wrapped(loader(world_size=1)))),
        "skip_first_batches": outcome(itertools.islice(wrapped(loader()), 2))
        + outcome(skip_first_batches(wrapped(loader()), 2)),
        "map-style": outcome(
            map(
                patches_of,
                off.prepare(DataLoader(dataset, 2, shuffle=True, collate_fn=dataset.collate)),
            )
        ),
    }
    return report


def main(datasets, folder):
    torch.manual_seed(0)
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=90))
    report = plain.resume(datasets, folder.parent / "killed")
    report["accelerate"] = with_accelerate(datasets / "naflex", folder)
    plain.leave(folder, report)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
