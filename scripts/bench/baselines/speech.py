"""ESPnet's batches straight from the audio files of a Kaldi data folder, with soundfile."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import soundfile
import torch

Batch = dict[str, torch.Tensor | list[str]]


class OnlineSpeech:
    """The tables are read here, as training reads them once and not in every epoch."""

    def __init__(self, folder: Path) -> None:
        self._paths = read_table(folder / "wav.scp")
        self._texts = read_table(folder / "text")
        self._speakers = read_table(folder / "utt2spk")

    def batches(self, groups: Iterable[Sequence[str]]) -> Iterator[Batch]:
        """One batch for each group of ids."""
        for ids in groups:
            sounds = [self._load(key) for key in ids]
            yield {
                "speech": _pad(sounds),
                "speech_lengths": torch.tensor([len(sound) for sound in sounds]),
                "text": [self._texts[key] for key in ids],
                "speaker": [self._speakers[key] for key in ids],
            }

    def _load(self, key: str) -> torch.Tensor:
        # Quicker than ESPnet's way, which decodes to float64 and then converts.
        return torch.from_numpy(soundfile.read(self._paths[key], dtype="float32")[0])


def read_table(path: Path) -> dict[str, str]:
    return dict(line.split(maxsplit=1) for line in path.read_text("utf-8").splitlines())


def _pad(sounds: Sequence[torch.Tensor]) -> torch.Tensor:
    # Zeroing only the tails writes each value once.
    padded = torch.empty(len(sounds), max(map(len, sounds)))
    for row, sound in zip(padded, sounds, strict=True):
        row[: len(sound)] = sound
        row[len(sound) :] = 0
    return padded
