"""Lhotse, for speech."""

from lhotse import CutSet, MonoCut, SupervisionSegment
from lhotse.features.io import NumpyFilesWriter

from scripts.corpora.speech import RATE
from scripts.peers.contestants.contestant import Peer
from scripts.peers.workloads.speech import pad, unpack


class Lhotse(Peer):
    name = "Lhotse"
    form = (
        "Cuts held in memory, whose int16 audio is a custom array in `.npy` files. That is quicker"
        " than recordings or Shar, and level with HDF5. A uniform shuffle."
    )

    def write(self, folder, records):
        folder.mkdir()
        arrays = NumpyFilesWriter(folder)
        with CutSet.open_writer(folder / "cuts.jsonl") as cuts:
            for number, (audio, text, speaker) in enumerate(map(unpack, records)):
                key, seconds = f"{number:06d}", len(audio) / RATE
                said = SupervisionSegment(key, key, 0, seconds, text=text, speaker=speaker)
                custom = {"audio": arrays.store_array(key, audio)}
                cuts.write(MonoCut(key, 0, seconds, 0, supervisions=[said], custom=custom))

    def records(self):
        return list(CutSet.from_file(self.folder / "cuts.jsonl"))

    def loader(self, workers):
        return self._epochs(workers, _collate, self.workload.deliver)

    def order(self):
        return self._epochs(0, lambda cuts: [int(cut.id) for cut in cuts], list)


def _collate(cuts):
    return pad(
        [(cut.audio.load(), cut.supervisions[0].text, cut.supervisions[0].speaker) for cut in cuts]
    )
