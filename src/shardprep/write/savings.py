"""Whether compressing a dataset would be worth it."""

from shardprep.format import compression
from shardprep.format.layout import shard_name
from shardprep.storage import Folder
from shardprep.write.ledger import Ledger

_PIECES = 8
_PIECE_BYTES = 500_000


def compressed_share(out: Folder, ledger: Ledger) -> float:
    """About what zstd would leave of the shards, from pieces spread through them."""
    shards = [
        (number, entry.row.totals.bytes)
        for number, entry in ledger.shards.items()
        if entry.row.totals.samples
    ]
    shards.sort()
    pieces = []
    for part in range(_PIECES):
        number, size = shards[part * len(shards) // _PIECES]
        pieces.append(out.open(shard_name(number)).read(part * size // _PIECES, _PIECE_BYTES))
    return sum(len(compression.compress(b"", piece)) for piece in pieces) / sum(map(len, pieces))
