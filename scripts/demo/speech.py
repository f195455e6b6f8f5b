"""Learn to transcribe tunes with CTC, from batches of similar length."""

from pathlib import Path

import numpy as np
import soundfile
import torch
from numpy.typing import NDArray
from torch import nn

import shardprep
from scripts.demo.steps import show_prep, train

UTTERANCES = 192
RATE = 16_000
BATCH_SECONDS = 16
# Each token is a tone of this many Hz. Token 0 is CTC's blank.
PITCHES = {1: 400, 2: 700, 3: 1100, 4: 1600, 5: 2200, 6: 2900}
WINDOW = 400


class Transcriber(nn.Module):
    """Scores every token in each window, from the spectra of that window and its neighbours."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv1d(WINDOW // 2 + 1, width, 3, padding=1),
            nn.GELU(),
            nn.Conv1d(width, 1 + len(PITCHES), 1),
        )

    def forward(self, speech: torch.Tensor) -> torch.Tensor:
        """Return log probabilities as CTC takes them: (windows, batch, tokens)."""
        spectra = torch.fft.rfft(speech.unfold(1, WINDOW, WINDOW)).abs().log1p()
        return self.layers(spectra.mT).permute(2, 0, 1).log_softmax(2)


def play(rng: np.random.Generator, tokens: list[int]) -> NDArray[np.float64]:
    """Tones and rests vary in length, so the model must find the alignment itself."""
    parts = []
    for token in tokens:
        tone, rest = rng.integers(RATE // 20, RATE // 8, 2)
        parts += [0.3 * np.sin(2 * np.pi * PITCHES[token] / RATE * np.arange(tone)), np.zeros(rest)]
    tune = np.concatenate(parts)
    return tune + 0.005 * rng.standard_normal(len(tune))


def write_corpus(folder: Path) -> tuple[Path, Path]:
    """Write audio files, and the tables of their paths and of their tokens."""
    (folder / "audio").mkdir()
    rng = np.random.default_rng(0)
    sounds, transcripts = folder / "wav.scp", folder / "tokens"
    with sounds.open("w") as sound_table, transcripts.open("w") as token_table:
        for number in range(UTTERANCES):
            path = folder / "audio" / f"tune{number:03d}.flac"
            tokens = rng.choice(list(PITCHES), rng.integers(3, 13)).tolist()
            soundfile.write(path, play(rng, tokens), RATE)
            print(path.stem, path, file=sound_table)
            print(path.stem, *tokens, file=token_table)
    return sounds, transcripts


def run(folder: Path) -> None:
    shards = folder / "shards"
    sounds, transcripts = write_corpus(folder)
    sources = "--data", f"{sounds},speech,sound", "--data", f"{transcripts},tokens,text_int"
    show_prep("speech", *sources, "-o", shards)
    loader = shardprep.loader(shards, max_batch_length=BATCH_SECONDS * RATE, shuffle=True)
    model = Transcriber()

    def loss_of(batch: dict[str, torch.Tensor]) -> torch.Tensor:
        windows = batch["speech_lengths"] // WINDOW
        scores = model(batch["speech"])
        return nn.functional.ctc_loss(scores, batch["tokens"], windows, batch["tokens_lengths"])

    train(model, loader, loss_of, epochs=6, learning_rate=0.01)
