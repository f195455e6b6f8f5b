"""Recognising a BEIR folder: a corpus, queries, and for each split the qrels that join them.

Hugging Face's copies have the same three parts, each as a folder of Parquet files.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from shardprep.errors import SourceError
from shardprep.interface import Survey
from shardprep.sources.model import Blob
from shardprep.sources.splits import choose_split
from shardprep.storage import base_name, redact

_PART = re.compile(
    r"(?P<home>(?:[^/]+/)*?)(?P<part>corpus|queries)(?:/[^/]+|(?:-[0-9]+-of-[^/]+)?\.\w+(?:\.(?:gz|zstd?|xz|bz2))?)"
)
_QRELS = re.compile(r"(?:qrels|data|default)/[^/]+|qrels[.-][^/]+")
_NUMBERED = re.compile(r"-[0-9]{5}-of-[0-9]{5}.*")


class BeirFolder(NamedTuple):
    qrels: list[Blob]  # Of one split.
    queries: list[Blob]
    corpus: list[Blob]


def find_beir(
    source: str, tables: Mapping[str, Blob], split: str | None, survey: Survey
) -> BeirFolder | None:
    """Pick a BEIR folder's parts from a source's tables, by their paths, if it is such a folder."""
    homes: dict[str, dict[str, list[str]]] = {}
    for path in tables:
        if match := _PART.fullmatch(path):
            homes.setdefault(match["home"], {}).setdefault(match["part"], []).append(path)
    if not (whole := [home for home, parts in homes.items() if len(parts) == 2]):
        return None
    label, home = redact(source), whole[0]
    if whole[1:]:
        raise SourceError(
            f"{label} holds several BEIR folders, such as {home or '.'} and {whole[1]}.\n"
            "Prepare each by itself, and mix them."
        )
    splits: dict[str, list[str]] = {}
    for path in tables:
        if path.startswith(home) and _QRELS.fullmatch(path[len(home) :]):
            name = _NUMBERED.sub("", base_name(path)).removeprefix("qrels.")
            splits.setdefault(name.partition(".")[0], []).append(path)
    if not splits:
        raise SourceError(
            f"{label} has a corpus and queries, but no qrels/SPLIT.tsv.\nGive the file of qrels "
            "or triples as the source, and these two as --queries and --collection."
        )
    parts = (
        splits[choose_split(label, splits, split, survey)],
        *map(homes[home].__getitem__, ("queries", "corpus")),
    )
    chosen = list(map(_one_form, parts))
    known = {path for paths in (*splits.values(), *parts) for path in paths}
    if others := [path for path in tables if path not in known]:
        survey.warnings.append(
            f"{len(others):,} of the tables in {label} are no part of a BEIR folder and are not "
            f"read, such as {others[0]}."
        )
    return BeirFolder(*([tables[path] for path in paths] for paths in chosen))


def _one_form(paths: list[str]) -> list[str]:
    """A repository may have one part twice, as `test.jsonl` and `test.tsv` or as Parquet too."""
    stems = [_NUMBERED.sub("", base_name(path)).partition(".")[0] for path in paths]
    forms = [base_name(path).partition(".")[2] for path in paths]
    return [
        path
        for path, stem, form in zip(paths, stems, forms, strict=True)
        if form == forms[stems.index(stem)]
    ]
