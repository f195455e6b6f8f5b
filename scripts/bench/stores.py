"""A bucket on this machine, behind a proxy that counts and delays its replies."""

import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import shardprep
from scripts.servers.proxy import Proxy, faulty_proxy
from scripts.servers.s3 import S3Server, s3_server
from shardprep.api.registry import recipe_of
from shardprep.read.catalog import Catalog
from shardprep.storage import RemoteOptions
from shardprep.storage.remote import RemoteFolder


class Store(NamedTuple):
    server: S3Server
    proxy: Proxy

    @property
    def options(self) -> dict[str, Any]:
        return self.server.options(self.proxy.endpoint)

    def upload(self, dataset: Path) -> str:
        url = self.server.new_bucket()
        self.server.upload(dataset, url)
        return url


@contextmanager
def local_store(scratch: Path) -> Iterator[Store]:
    with (
        s3_server(scratch / "server") as server,
        faulty_proxy(server.port) as proxy,
        mock.patch.dict(os.environ, server.environment(proxy.endpoint)),
    ):
        yield Store(server, proxy)


def open_simulated(url: str, storage_options: Mapping[str, Any]) -> shardprep.Dataset:
    """A simulated dataset, of which the bucket holds only the first shard."""
    catalog = Catalog(_OneShard(url, RemoteOptions(storage_options)))
    return shardprep.Dataset(catalog, recipe_of(catalog.manifest, url), {}, None)


class _OneShard(RemoteFolder):
    """A bucket has no hard links, so each request is sent to the first shard instead."""

    def read_range(
        self, name: str, start: int, stop: int, cancelled: threading.Event | None = None
    ) -> bytes:
        return super().read_range(re.sub(r"-\d+\.", "-000000.", name), start, stop, cancelled)
