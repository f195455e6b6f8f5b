"""LitData."""

import itertools

from litdata import StreamingDataset
from litdata.streaming import Cache
from litdata.streaming.item_loader import PyTreeLoader

from scripts.peers.contestants.contestant import Peer
from scripts.peers.shuffling import Buffered

# Large samples read quickest from large chunks, and tiny ones from chunks of about this many.
_CHUNK_RECORDS = 1024


class LitData(Peer):
    name = "LitData"
    form = (
        "One `bytes` value a sample, which it hands over as a view of the mapped chunk, with no"
        ' copy; `batch_decode="all"`. Its own shuffle of chunks (64 MB or 1,024 samples) draws a'
        " batch from one of them, so a buffer of 128 MB follows."
    )

    def write(self, folder, records):
        folder.mkdir()
        first = next(records := iter(records))
        tiny = _CHUNK_RECORDS * len(first) < self.shard_bytes
        limit = {"chunk_size": _CHUNK_RECORDS} if tiny else {"chunk_bytes": self.shard_bytes}
        # The writer inside `optimize`, without its processes and queues.
        cache = Cache(str(folder), **limit)
        for number, record in enumerate(itertools.chain([first], records)):
            cache[number] = record
        cache.done()
        cache.merge()

    def records(self):
        chunks = PyTreeLoader()
        dataset = StreamingDataset(
            str(self.folder), item_loader=chunks, shuffle=True, batch_decode="all"
        )
        dataset.set_batch_size(self.workload.batch_size)

        def epoch():
            yield from dataset
            # Pages that stay mapped could not be evicted for a cold run.
            chunks.close(0)

        return Buffered(epoch, self.buffer_size())
