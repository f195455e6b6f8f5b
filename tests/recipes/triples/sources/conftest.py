import json
from collections import Counter
from types import SimpleNamespace

import pytest
from shardprep.recipes.triples.sources import find_remainder

from shardprep.recipes.triples.rows import examine

DEFAULTS = dict.fromkeys(["queries", "collection", "columns", "nway", "encoding"]) | {
    "unquote": False
}


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return str(tmp_path_factory.mktemp("run") / "scratch")


@pytest.fixture(scope="module")
def source(tmp_path_factory, scratch):
    """Examines text, bytes, a list of JSON rows or a path; likewise `queries` and `collection`."""
    folder = tmp_path_factory.mktemp("sources")

    def save(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        if isinstance(content, str):
            content = content.encode(errors="surrogateescape")
        if not isinstance(content, bytes):
            return str(content)
        (folder / name).write_bytes(content)
        return str(folder / name)

    def source(content, **options):
        for name in options.keys() & {"queries", "collection"}:
            options[name] = save(name, options[name])
        return examine(save("triples", content), **DEFAULTS | options, scratch=scratch)

    return source


@pytest.fixture(scope="module")
def gather():
    """Joins the rows of consecutive spans, numbering them from the start of the file."""

    def gather(parts):
        whole = SimpleNamespace(rows=[], scores=[], numbers=[], problems={}, counts=Counter())
        whole.lines = 0
        for part in parts:
            before = len(whole.numbers) + len(whole.problems)
            nway = len(part.passages) // max(len(part.queries), 1)
            for at, query in enumerate(part.queries):
                texts = [query, *part.passages[at * nway : (at + 1) * nway]]
                whole.rows.append([text.decode() for text in texts])
            whole.scores += part.scores or []
            whole.numbers += [before + number for number in part.numbers]
            whole.problems |= {whole.lines + line: reason for line, reason in part.problems}
            whole.counts += part.counts
            whole.lines += part.lines
        return whole

    return gather


@pytest.fixture(scope="module")
def plan():
    def plan(examined, rows_per_span, limit=None):
        start, stop, _, _ = find_remainder("triples", examined, [], limit)
        return list(examined.spans(start, stop, rows_per_span, limit))

    return plan


@pytest.fixture(scope="module")
def read(source, gather, plan, scratch):
    def read(content, rows_per_span=2, limit=None, **options):
        examined = source(content, **options)
        whole = gather(map(examined.reader(scratch), plan(examined, rows_per_span, limit)))
        whole.source = examined
        return whole

    return read
