"""Queries and passages. A record holds the three lengths, then their uint16 ids."""

import itertools
from array import array

import numpy as np
import torch

import shardprep
from scripts.bench.baselines.triples import DOC_MAXLEN, QUERY_MAXLEN, load_tokenizer
from scripts.corpora.triples import Author, write_triples
from scripts.peers.digests import unpadded
from scripts.peers.records import HEADER, pack
from scripts.peers.workloads.workload import Workload

_QUERY_MARKER, _DOC_MARKER = 1, 2
_HEADER_IDS = HEADER.size // 2
_LENGTHS = np.arange(_HEADER_IDS - 3, _HEADER_IDS)
# Lets a window of the widest text start anywhere in the last record.
_TAIL = bytes(2 * DOC_MAXLEN)
# Row n is the mask of a text of n ids.
_MASKS = np.tri(DOC_MAXLEN + 1, DOC_MAXLEN, -1, np.int64)


class Triples(Workload):
    recipe, input_name = "triples", "triple"
    default_inputs, peer_inputs, fewest_inputs = 200_000, 4000, 1024
    # Preparing needs many to outweigh its start-up, and the slower peers could not read them all.
    read_share = 0.25
    inputs_at_once = 32
    batch_size, step_seconds, model = 32, 0.06, "ColBERT on BERT-base"
    reading_target = 6

    @property
    def source(self):
        return self.folder / "triples.tsv"

    def write_corpus(self):
        write_triples(Author(load_tokenizer().get_vocab()), self.source, self.inputs)
        return (
            f"{self.inputs:,} synthetic triples like MS MARCO's, with no text repeated. Reading and"
            f" training use the first {self.read_share:.0%}"
        )

    def decoder(self):
        rows, encode = self._rows(), load_tokenizer().backend_tokenizer.encode_batch_fast
        return lambda numbers: encode([text for number in numbers for text in rows(number)])

    def encoder(self, exact=False):
        rows, tokenizer = self._rows(), load_tokenizer()
        options = {"return_token_type_ids": False, "return_attention_mask": False}

        def marked(texts, marker, maxlen):
            # The full stop is one token, which keeps a place for the marker.
            texts = [f". {text}" for text in texts]
            for ids in tokenizer(texts, truncation=True, max_length=maxlen, **options).input_ids:
                ids[1] = marker
                yield array("H", ids)

        def encode(numbers):
            queries, *passages = zip(*map(rows, numbers), strict=True)
            columns = [marked(texts, _DOC_MARKER, DOC_MAXLEN) for texts in passages]
            triples = zip(marked(queries, _QUERY_MARKER, QUERY_MAXLEN), *columns, strict=True)
            return [pack(list(map(len, texts)), *texts) for texts in triples]

        return encode

    def stored_records(self, dataset):
        numbers = itertools.count()
        for batch in shardprep.loader(dataset, 1024, layout="flat"):
            columns = [
                zip(batch[f"{name}_ids"].numpy(), batch[f"{name}_mask"].sum(1), strict=True)
                for name in ("query", "positive", "negative")
            ]
            for triple in zip(*columns, strict=True):
                texts = [ids[:length].astype(np.uint16) for ids, length in triple]
                yield pack(list(map(len, texts)), *texts, number=next(numbers))

    def collate(self, records):
        """Triples in order of their longer passage, with positives before negatives."""
        joined = b"".join([*records, _TAIL])
        ids = np.frombuffer(joined, np.uint16)
        windows = np.ndarray((len(ids) - DOC_MAXLEN, DOC_MAXLEN), np.uint16, joined, 0, (2, 2))
        sizes = np.fromiter(map(len, records), np.int64, len(records)) // 2
        firsts = sizes.cumsum() - sizes
        lengths = ids[firsts + _LENGTHS[:, None]].astype(np.int64)
        starts = firsts + _HEADER_IDS + lengths.cumsum(0) - lengths
        longest = np.maximum(lengths[1], lengths[2])
        order = longest.argsort(kind="stable")

        def padded(texts, width, filler):
            places = np.array(texts)[:, None], order
            mask = _MASKS[lengths[places].ravel(), :width]
            values = windows[starts[places].ravel(), :width]
            return np.where(mask, values, np.int64(filler)) if filler else values * mask, mask

        queries = padded((0, 0), QUERY_MAXLEN, self.facts["query_filler_id"])
        return queries, padded((1, 2), longest[order[-1]], self.facts["pad_id"])

    def deliver(self, collated):
        return [tuple(tuple(map(torch.from_numpy, pair)) for pair in collated)]

    def without_padding(self, batch):
        [(queries, passages)] = batch
        if (passages[1].sum(1).view(2, -1).amax(0).diff() < 0).any():
            raise ValueError("a batch is not in order of length")
        sides = {
            "query": (*queries, self.facts["query_filler_id"], QUERY_MAXLEN),
            "passage": (*passages, self.facts["pad_id"], None),
        }
        columns = {}
        for side, (ids, mask, pad, width) in sides.items():
            for name, values, filler in (("ids", ids, pad), ("mask", mask, 0)):
                rows, half = unpadded(values, mask.sum(1), filler, width), len(values) // 2
                columns[f"first {side} {name}"] = rows[:half]
                columns[f"second {side} {name}"] = rows[half:]
        return columns

    def _rows(self):
        lines = self.source.read_text("utf-8").rstrip("\n").split("\n")
        return lambda number: lines[number].split("\t")
