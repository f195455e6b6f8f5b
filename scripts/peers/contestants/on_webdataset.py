"""webdataset."""

import operator

import webdataset

from scripts.peers.contestants.contestant import Peer
from scripts.peers.shuffling import Buffered

_SHARD_RECORDS = 1024


class WebDataset(Peer):
    name = "webdataset"
    # Small, so that the buffer holds many and workers get even shares.
    shard_bytes = 8 << 20
    form = (
        "One packed member a sample, `mtime=0`, no decoder. Shuffled shards (8 MB or 1,024"
        " samples), then a buffer of 128 MB."
    )

    def write(self, folder, records):
        folder.mkdir()
        # A fractional time would add a PAX header to every member.
        options = {"mtime": 0, "encoder": False, "verbose": 0}
        limits = {"maxsize": self.shard_bytes, "maxcount": _SHARD_RECORDS}
        with webdataset.ShardWriter(f"{folder}/%06d.tar", **limits, **options) as writer:
            for number, record in enumerate(records):
                writer.write({"__key__": str(number), "bin": record})

    def records(self):
        shards = sorted(map(str, self.folder.iterdir()))
        samples = webdataset.WebDataset(shards, shardshuffle=len(shards), empty_check=False)
        return Buffered(lambda: map(operator.itemgetter("bin"), samples), self.buffer_size())
