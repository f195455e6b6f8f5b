import itertools
import json
import re
from types import SimpleNamespace

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import shardprep
from shardprep.interface import Survey
from tests.commands import rejections

OF_THE_RUN = {"limit", "append", "part", "workers"}
COUNTS = ("quoted", "doubly_encoded", "cut_passages", "dropped_labels", "not_relevant")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sources")


@pytest.fixture(scope="module")
def spelling_tokenizer(folder):
    """It has a token for each byte, so a dataset gives back the very texts that were read."""
    tokens = ["<pad>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({token: at for at, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.enable_padding(pad_token="<pad>")
    tokenizer.save(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    return tokenizer


@pytest.fixture(scope="module")
def job(folder, spelling_tokenizer):
    """Gives a recipe and its source, from text, bytes, a list of JSON rows, a path or a URL."""

    def save(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        if isinstance(content, str) and not content.startswith("s3://"):
            content = content.encode(errors="surrogateescape")
        if not isinstance(content, bytes):
            return str(content)
        (folder / name).write_bytes(content)
        return str(folder / name)

    def job(content, **options):
        for name in options.keys() & {"queries", "collection"}:
            options[name] = save(name, options[name])
        lengths = dict.fromkeys(["query_maxlen", "doc_maxlen"], 65535)
        markers = dict.fromkeys(["query_marker", "doc_marker"])
        tokenizer = folder / "tokenizer.json"
        recipe = shardprep.Triples(tokenizer=tokenizer, **lengths, **markers, **options)
        return recipe, save("triples", content)

    return job


@pytest.fixture(scope="module")
def read(job, folder, spelling_tokenizer):
    """Prepares a source, and gives all that the dataset holds. Small shards make short spans."""
    numbers = itertools.count()

    def read(content, shard_size=250, out=None, **options):
        out = out or folder / f"out{next(numbers)}"
        run = {"workers": 1, "shard_size": shard_size}
        run |= {name: options.pop(name) for name in options.keys() & OF_THE_RUN}
        summary = shardprep.prepare(*job(content, **options), out, **run)
        if "part" in run:
            return None
        return held_by(out, summary.warnings)

    def held_by(out, warnings=()):
        dataset = shardprep.open(out)
        found = SimpleNamespace(rows=[], scores=[], labels=[], numbers=[], out=out)
        found.nway, found.scored = map(dataset.manifest.facts.get, ("nway", "scores"))
        for sample in dataset:
            only = [sample["negative"]] if "negative" in sample else []
            negatives = sample.get("negatives", only)
            texts = [sample["query"], sample["positive"], *negatives]
            found.rows.append([spelling_tokenizer.decode(text.tolist()) for text in texts])
            found.scores += sample["scores"].tolist() if "scores" in sample else []
            found.labels += [sample["label"].tolist()] if "label" in sample else []
            found.numbers.append(int(sample["__id__"]))
        found.places = {each["source"]: each["reason"] for each in rejections(out)}
        found.problems = {int(place.split()[-1]): why for place, why in found.places.items()}
        counts = dataset.manifest.counts
        found.counts = {name: counts[name] for name in COUNTS if counts.get(name)}
        found.warnings = [
            each for each in warnings if not re.search("mask token|of the rows", each)
        ]
        return found

    read.held_by = held_by
    return read


@pytest.fixture(scope="module")
def scan(job, folder):
    """Plans a source without writing it. `encoder` then makes what a worker would have."""

    def scan(content, shard_size=None, limit=None, **options):
        recipe, source = job(content, **options)
        survey = Survey(scratch=str(folder / "scratch"), shard_size=shard_size, limit=limit)
        inputs = list(recipe.scan(source, survey))

        def encoder(survey=survey):
            return recipe.encoder(source, survey)

        return SimpleNamespace(inputs=inputs, survey=survey, source=source, encoder=encoder)

    return scan
