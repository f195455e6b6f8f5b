"""`prep triples`."""

from typing import Annotated

from typer import Argument, Option

from shardprep.cli import options
from shardprep.cli.job import Job, from_options
from shardprep.recipes import Triples

Marker = Annotated[
    str, Option(metavar="ID|TOKEN|none", help="Follows the tokenizer's first special token.")
]
Length = Annotated[int, Option(metavar="N", help="In tokens, the special ones included.")]


def triples(
    source: Annotated[
        str, Argument(help="Rows of query, positive and negative: TSV, CSV, JSONL or Parquet.")
    ],
    tokenizer: options.Tokenizer = Triples.tokenizer,
    query_maxlen: Length = Triples.query_maxlen,
    doc_maxlen: Length = Triples.doc_maxlen,
    query_marker: Marker = str(Triples.query_marker),
    doc_marker: Marker = str(Triples.doc_marker),
    queries: Annotated[
        str | None, Option(metavar="FILE", help="The queries' texts, if the rows hold ids.")
    ] = None,
    collection: Annotated[
        str | None, Option(metavar="FILE", help="The passages' texts, if the rows hold ids.")
    ] = None,
    nway: Annotated[
        int | None, Option(metavar="N", help="Passages to keep of a row.  [default: as most have]")
    ] = None,
    columns: Annotated[
        str | None, Option(metavar="QUERY,POSITIVE,NEGATIVE", help="The names of the columns.")
    ] = None,
    unquote: Annotated[bool, Option("--unquote", help="Undo CSV quoting in TSV fields.")] = False,
    encoding: options.Encoding = None,
    max_line_length: options.MaxLineLength = str(Triples.max_line_length),
    max_json_depth: options.MaxJsonDepth = Triples.max_json_depth,
    cache_size: Annotated[
        str, Option(metavar="SIZE", help="For the ids of repeated texts and words, per worker.")
    ] = str(Triples.cache_size),
) -> Job:
    """Tokenize queries and passages for ColBERT."""
    return from_options(Triples, locals())
