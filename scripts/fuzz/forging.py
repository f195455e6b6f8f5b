"""A dataset taken apart, to be changed at will and written with checksums that hold."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from shardprep.format.columns import MAGIC, ColumnFile, pack_columns, packed_checksum
from shardprep.format.layout import MANIFEST, index_name, shard_name, table_name
from shardprep.storage import LocalFolder


@dataclass
class Columns:
    header: dict[str, Any]
    columns: dict[str, np.ndarray]
    text: bytes | None = None
    """In place of the header that describes the columns truly."""

    @classmethod
    def read(cls, folder: Path, name: str) -> "Columns":
        file = ColumnFile(LocalFolder(str(folder)), name)
        return cls(file.header, {name: file[name].copy() for name in file.names})

    def parts(self) -> tuple[bytes, bytes]:
        packed = pack_columns(self.header, self.columns)
        end = 20 + int.from_bytes(packed[8:12], "little")
        return packed[20:end], packed[end:]

    def pack(self) -> bytes:
        text, body = self.parts()
        text = text if self.text is None else self.text
        numbers = len(text).to_bytes(4, "little") + xxh3_64_intdigest(text).to_bytes(8, "little")
        return MAGIC + numbers + text + body

    def put(self, name: str, position: int, value: int) -> None:
        """If the column can still hold it."""
        column = self.columns.get(name)
        if column is not None and column.dtype == np.uint64 and position < column.size:
            column.flat[position] = value


class Forgery:
    """Only the first shard is taken apart."""

    def __init__(self, folder: Path) -> None:
        self.manifest = json.loads((folder / MANIFEST).read_bytes())
        self.table = Columns.read(folder, table_name(0))
        self.index = Columns.read(folder, index_name(0))
        self.tar = bytearray((folder / shard_name(0)).read_bytes())
        self.payloads = {}
        """By member and record, where it lay at first."""
        for member in self.index.header["members"]:
            places = self.index.columns[f"place.{member}"].astype(int)
            sizes = self.index.columns.get(f"packed.{member}", places[:, 1]).tolist()
            for record, (start, size) in enumerate(zip(places[:, 0].tolist(), sizes, strict=True)):
                self.payloads[member, record] = slice(start, start + size)

    def rewrite(self, member: str, record: int, payload: bytes) -> None:
        """Cut or padded to the size that it had."""
        span = self.payloads[member, record]
        self.tar[span] = payload.ljust(span.stop - span.start)[: span.stop - span.start]
        self.index.put(f"checksum.{member}", record, xxh3_64_intdigest(self.tar[span]))
        self.total("checksum", xxh3_64_intdigest(self.tar))

    def total(self, name: str, value: int) -> None:
        """Say the same in the index, the table and the manifest."""
        self.table.put(name, 0, value)
        if isinstance(self.index.header.get("totals"), dict):
            self.index.header["totals"][name] = value
        if name != "checksum" and name in self.table.columns:
            self.manifest[name] = sum(self.table.columns[name].ravel().tolist())

    def write(self, folder: Path) -> Path:
        index = self.index.pack()
        self.table.put("index_checksum", 0, packed_checksum(index))
        table = self.table.pack()
        content = {**self.manifest, "fingerprint": f"{packed_checksum(table):016x}"}
        content.pop("checksum", None)
        text = json.dumps(content, sort_keys=True, separators=(",", ":")).encode()
        manifest = json.dumps({**content, "checksum": xxh3_64_hexdigest(text)}).encode()
        names = (MANIFEST, table_name(0), index_name(0), shard_name(0))
        for name, data in zip(names, (manifest, table, index, self.tar), strict=True):
            (folder / name).write_bytes(data)
        return folder
