"""Whether compressing a dataset would be worth it."""

from shardprep.format import compression
from shardprep.format.layout import shard_name
from shardprep.storage import Folder
from shardprep.write.ledger import Ledger

_PIECES = 8
_PIECE_BYTES = 500_000


def compressed_share(out: Folder, ledger: Ledger) -> float:
    """About what zstd would leave of the shards, from pieces spread through them."""
    rows = ledger.leading().items()
    shards = [(number, row.totals) for number, row in rows if row.totals.samples]
    pieces = []
    for piece in range(_PIECES):
        number, totals = shards[piece * len(shards) // _PIECES]
        start = piece * totals.bytes // _PIECES
        pieces.append(out.read_range(shard_name(number), start, start + _PIECE_BYTES))
    return sum(len(compression.compress(b"", data)) for data in pieces) / sum(map(len, pieces))
