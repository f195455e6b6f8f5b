"""Utterances. A record holds the int16 audio, the text and the speaker."""

import numpy as np
import soundfile
import torch

import shardprep
from scripts.bench.baselines.speech import read_table
from scripts.corpora.speech import LONGEST, RATE, SHORTEST, write_tables, write_utterances
from scripts.peers.batches import blank
from scripts.peers.digests import unpadded
from scripts.peers.records import HEADER, pack, sizes_in
from scripts.peers.workloads.workload import Workload

_FULL_SCALE = 2**15


class Speech(Workload):
    recipe, input_name = "speech", "utterance"
    default_inputs, peer_inputs, fewest_inputs = 1200, 600, 20
    batch_size, step_seconds, model = 32, 0.15, "a 100M Conformer"
    reading_target, preparing_target = 2, 1.2

    def write_corpus(self):
        write_tables(self.source, write_utterances(self.source, self.inputs, ".flac"))
        return f"{self.inputs:,} synthetic FLAC utterances of {SHORTEST} to {LONGEST} s at 16 kHz"

    def decoder(self):
        utterances, memory = self.utterances(), np.ones(LONGEST * RATE, np.int16)
        return lambda numbers: [soundfile.read(utterances[each][0], out=memory) for each in numbers]

    def encoder(self, exact=False):
        utterances = self.utterances()

        def encode(path, text, speaker):
            return _pack(soundfile.read(path, dtype="int16")[0], text, speaker)

        return lambda numbers: [encode(*utterances[number]) for number in numbers]

    def utterances(self):
        """Each one's path, text and speaker."""
        tables = [read_table(self.source / name) for name in ("wav.scp", "text", "utt2spk")]
        return [[table[key] for table in tables] for key in tables[0]]

    def stored_records(self, dataset):
        for number, sample in enumerate(shardprep.open(dataset)):
            audio = (sample["speech"] * _FULL_SCALE).astype(np.int16)
            yield _pack(audio, sample["text"], sample["speaker"], number)

    def collate(self, records):
        return pad(list(map(unpack, records)))

    def without_padding(self, batch):
        return batch | {"speech": unpadded(batch["speech"], batch["speech_lengths"], 0)}


def unpack(record):
    text_size, speaker_size, _ = sizes_in(record)
    frames = (len(record) - HEADER.size - text_size - speaker_size) // 2
    words = bytes(record[HEADER.size + 2 * frames :])
    audio = np.frombuffer(record, np.int16, frames, HEADER.size)
    return audio, words[:text_size].decode(), words[text_size:][:speaker_size].decode()


def pad(utterances):
    sounds, texts, speakers = map(list, zip(*utterances, strict=True))
    lengths = np.array(list(map(len, sounds)))
    padded = blank((len(sounds), int(lengths.max())), torch.float32)
    for row, sound in zip(padded.numpy(), sounds, strict=True):
        values = row[: len(sound)]
        values[:] = sound
        values *= 1 / _FULL_SCALE
        row[len(sound) :] = 0
    return {"speech": padded, "speech_lengths": lengths, "text": texts, "speaker": speakers}


def _pack(audio, text, speaker, number=0):
    words = text.encode(), speaker.encode()
    return pack(list(map(len, words)), audio, *words, number=number)
