"""The tables of a Kaldi directory."""

from collections.abc import Iterator

from shardprep.recipes.speech.sources.options import SourceOptions
from shardprep.sources.tables import read_lines
from shardprep.sources.tables.join import KeyedRow


def read_rows(path: str, options: SourceOptions) -> Iterator[KeyedRow]:
    """A Kaldi table: an id, any whitespace, then the rest of the line with its spacing kept."""
    for number, text, problem in read_lines(path, options.encoding, options.limits):
        key, *rest = text.split(None, 1)
        yield KeyedRow(key, number, rest[0].rstrip() if rest else "", problem)
