"""MosaicML Streaming."""

import sys
import types

from torch.utils.data import Dataset

from scripts.peers.contestants.contestant import Peer

# Its ready-made vision datasets need torchvision, which has no build for this torch. They are all
# that does, so they are left out and the rest is imported as it is.
sys.modules["streaming.vision"] = types.ModuleType("streaming.vision")

import streaming  # noqa: E402


class Streaming(Peer):
    name = "Streaming"
    form = (
        "MDS with one `bytes` column, no hashes or compression, read by `LocalDataset`, which is"
        " quicker on a disk than `StreamingDataset`. A uniform shuffle."
    )

    def write(self, folder, records):
        options = {"columns": {"bin": "bytes"}, "size_limit": self.shard_bytes}
        with streaming.MDSWriter(out=str(folder), **options) as writer:
            for record in records:
                writer.write({"bin": record})

    def records(self):
        return _Records(streaming.LocalDataset(str(self.folder)))


class _Records(Dataset):
    def __init__(self, dataset):
        self._dataset = dataset

    def __len__(self):
        return len(self._dataset)

    def __getitems__(self, numbers):
        return [self._dataset.get_item(number)["bin"] for number in numbers]
