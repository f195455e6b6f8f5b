"""The user's triples as texts: examined once in the driver, then read span by span in workers."""

from shardprep.recipes.triples.sources.examination import examine
from shardprep.recipes.triples.sources.marks import find_remainder
from shardprep.recipes.triples.sources.rows import Rows, Span
from shardprep.recipes.triples.sources.source import TripleSource

__all__ = ["Rows", "Span", "TripleSource", "examine", "find_remainder"]
