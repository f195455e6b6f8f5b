"""Each way to store samples and read them back as shuffled batches, in its fastest form."""

import itertools
import operator
import random
import sys
import types
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import lhotse
import litdata
import webdataset
from lhotse.features.io import NumpyFilesWriter
from litdata.streaming import Cache
from litdata.streaming.item_loader import PyTreeLoader
from torch.utils.data import DataLoader, Dataset, IterableDataset

import shardprep
from scripts.bench.jobs import PlainCopy
from scripts.bench.peers.workloads import Packed, SpeechWorkload, Workload, numbers_in
from scripts.corpora.speech import RATE

# Streaming's ready-made vision datasets need torchvision, which has no build for this torch. They
# are all that does, so they are left out and the rest is imported as it is.
sys.modules["streaming.vision"] = types.ModuleType("streaming.vision")

import streaming  # noqa: E402

# shardprep mixes about 128 runs of up to 1 MB at a time.
_BUFFER_BYTES = 128 << 20
# Large samples read quickest from large files, and tiny ones from files of about this many.
_SAMPLES_IN_A_FILE = 1024


@dataclass
class Contestant(ABC):
    workload: Workload

    name: ClassVar[str]
    method: ClassVar[str]
    """This tells the report how it stores, reads and shuffles."""
    worker_counts: ClassVar[tuple[int, ...]] = (1, 2)

    @property
    def folder(self) -> Path:
        return self.workload.dataset

    @property
    def batch_size(self) -> int:
        return self.workload.corpus.batch_size

    @abstractmethod
    def loader(self, workers: int) -> Iterable[Any]:
        """Each loop over what this returns is an epoch."""


class Shardprep(Contestant):
    name = "shardprep"
    method = "`shuffle=True`, with checksums on. Its workers are threads."

    def loader(self, workers, **options):
        options |= self.workload.loader_options()
        return shardprep.loader(self.folder, self.batch_size, True, num_workers=workers, **options)

    def order(self):
        numbers = {name: number for number, name in enumerate(shardprep.open(self.folder).ids())}
        return ([numbers[name] for name in ids] for ids, _ in self.loader(1, with_ids=True))


class Ceiling(Contestant):
    name = "plain copy"
    method = (
        "`preadv` of the arrays in shardprep's shards, in random order, into one reused batch of"
        " their stored type: no index, checksum, conversion or padding."
    )

    def loader(self, workers):
        return PlainCopy(self.folder, self.batch_size, workers)


class Peer(Contestant):
    worker_counts = (0, 1, 2, 4)
    # This is the default of Streaming, and what LitData recommends.
    shard_bytes: ClassVar[int] = 64 << 20

    @property
    def folder(self) -> Path:
        return self.workload.dataset.with_name(self.name)

    def loader(self, workers: int) -> Iterable[Any]:
        return self._epochs(workers, self.workload.collate, self.workload.deliver)

    def order(self) -> Iterable[Sequence[int]]:
        """Return the numbers of the samples in each batch of an epoch."""
        return self._epochs(0, numbers_in, list)

    @abstractmethod
    def write(self, folder: Path, samples: Iterable[bytes]) -> None:
        """Store the samples in a new folder, with the peer's own writer."""

    @abstractmethod
    def samples(self) -> Dataset:
        """An iterable dataset must shuffle itself. From another the DataLoader draws uniformly."""

    def _epochs(self, workers: int, collate: Callable, deliver: Callable) -> "Epochs":
        samples, options = self.samples(), {"batch_size": self.batch_size, "collate_fn": collate}
        shuffle = not isinstance(samples, IterableDataset)
        return Epochs(samples, workers, deliver, shuffle=shuffle, **options)

    def _buffered(self, epoch: Callable[[], Iterator[Packed]]) -> Dataset:
        info = shardprep.info(self.workload.dataset)
        return _ShuffleBuffer(epoch, _BUFFER_BYTES * info["samples"] // info["bytes"])


class WebDataset(Peer):
    name = "webdataset"
    method = (
        "One packed member a sample, `mtime=0`, no decoder. Shuffled shards (8 MB or 1,024"
        " samples), then a buffer of 128 MB."
    )
    # Shards are small, so that the buffer holds many and workers get even shares.
    shard_bytes = 8 << 20

    def write(self, folder, samples):
        folder.mkdir()
        # A fractional time would add a PAX header to every member.
        options = {"mtime": 0, "encoder": False, "verbose": 0}
        limits = {"maxsize": self.shard_bytes, "maxcount": _SAMPLES_IN_A_FILE}
        with webdataset.ShardWriter(f"{folder}/%06d.tar", **limits, **options) as writer:
            for number, sample in enumerate(samples):
                writer.write({"__key__": str(number), "bin": sample})

    def samples(self):
        shards = sorted(map(str, self.folder.iterdir()))
        dataset = webdataset.WebDataset(shards, shardshuffle=len(shards), empty_check=False)
        return self._buffered(lambda: map(operator.itemgetter("bin"), dataset))


class LitData(Peer):
    name = "LitData"
    method = (
        "One `bytes` value a sample, which it hands over as a view of the mapped chunk, with no"
        ' copy; `batch_decode="all"`. Its own shuffle of chunks (64 MB or 1,024 samples) draws a'
        " batch from one of them, so a buffer of 128 MB follows."
    )

    def write(self, folder, samples):
        folder.mkdir()
        first = next(samples := iter(samples))
        tiny = _SAMPLES_IN_A_FILE * len(first) < self.shard_bytes
        limit = {"chunk_size": _SAMPLES_IN_A_FILE} if tiny else {"chunk_bytes": self.shard_bytes}
        # This is the writer inside `optimize`, without its processes and queues.
        cache = Cache(str(folder), **limit)
        for number, sample in enumerate(itertools.chain([first], samples)):
            cache[number] = sample
        cache.done()
        cache.merge()

    def samples(self):
        chunks = PyTreeLoader()
        dataset = litdata.StreamingDataset(
            str(self.folder), item_loader=chunks, shuffle=True, batch_decode="all"
        )
        dataset.set_batch_size(self.batch_size)

        def epoch():
            yield from dataset
            # Pages that stay mapped could not be evicted for a cold run.
            chunks.close(0)

        return self._buffered(epoch)


class Streaming(Peer):
    name = "Streaming"
    method = (
        "MDS with one `bytes` column, no hashes or compression, read by `LocalDataset`, which is"
        " quicker on a disk than `StreamingDataset`. A uniform shuffle."
    )

    def write(self, folder, samples):
        options = {"columns": {"bin": "bytes"}, "size_limit": self.shard_bytes}
        with streaming.MDSWriter(out=str(folder), **options) as writer:
            for sample in samples:
                writer.write({"bin": sample})

    def samples(self):
        return _BytesColumn(streaming.LocalDataset(str(self.folder)))


class Lhotse(Peer):
    name = "Lhotse"
    method = (
        "Cuts held in memory, whose int16 audio is a custom array in `.npy` files. That is quicker"
        " than recordings or Shar, and level with HDF5. A uniform shuffle."
    )

    def write(self, folder, samples):
        folder.mkdir()
        arrays = NumpyFilesWriter(folder)
        with lhotse.CutSet.open_writer(folder / "cuts.jsonl") as cuts:
            for number, (audio, text, speaker) in enumerate(map(self.workload.unpack, samples)):
                key, seconds = f"{number:06d}", len(audio) / RATE
                said = lhotse.SupervisionSegment(key, key, 0, seconds, text=text, speaker=speaker)
                custom = {"audio": arrays.store_array(key, audio)}
                cuts.write(lhotse.MonoCut(key, 0, seconds, 0, supervisions=[said], custom=custom))

    def samples(self):
        return list(lhotse.CutSet.from_file(self.folder / "cuts.jsonl"))

    def loader(self, workers):
        return self._epochs(workers, self._collate, self.workload.deliver)

    def order(self):
        return self._epochs(0, lambda cuts: [int(cut.id) for cut in cuts], list)

    def _collate(self, cuts):
        return self.workload.pad(
            [(c.audio.load(), c.supervisions[0].text, c.supervisions[0].speaker) for c in cuts]
        )


def peers_for(workload: Workload) -> list[Peer]:
    general = [WebDataset(workload), LitData(workload), Streaming(workload)]
    return [*general, Lhotse(workload)] if isinstance(workload, SpeechWorkload) else general


class Epochs:
    """A DataLoader whose workers last from epoch to epoch, with `deliver` run on its batches."""

    def __init__(
        self, dataset: Dataset, workers: int, deliver: Callable[[Any], Any], **options: Any
    ) -> None:
        self._deliver = deliver
        self._loader = DataLoader(
            dataset,
            num_workers=workers,
            persistent_workers=workers > 0,
            multiprocessing_context="fork" if workers else None,
            **options,
        )

    def __iter__(self) -> Iterator[Any]:
        return map(self._deliver, self._loader)


class _ShuffleBuffer(IterableDataset):
    """Each sample takes a random one's place in a buffer. Every worker has its own."""

    def __init__(self, epoch: Callable[[], Iterator[Packed]], size: int) -> None:
        self._epoch, self._size = epoch, size

    def __iter__(self) -> Iterator[Packed]:
        samples, size, draw = self._epoch(), self._size, random.random
        buffer = list(itertools.islice(samples, size))
        for sample in samples:
            place = int(size * draw())
            yield buffer[place]
            buffer[place] = sample
        random.shuffle(buffer)
        while buffer:
            yield buffer.pop()


class _BytesColumn(Dataset):
    def __init__(self, dataset: streaming.LocalDataset) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitems__(self, numbers: Sequence[int]) -> list[bytes]:
        return [self._dataset.get_item(number)["bin"] for number in numbers]
