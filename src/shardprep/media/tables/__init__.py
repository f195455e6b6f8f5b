"""Text tables as people write them: numbered lines, and rows of JSON, CSV or TSV."""

from shardprep.media.tables.columns import Row
from shardprep.media.tables.lines import Line, read_lines
from shardprep.media.tables.rows import read_rows

__all__ = ["Line", "Row", "read_lines", "read_rows"]
