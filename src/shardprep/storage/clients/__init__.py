"""Single requests to fsspec's file systems. Time-outs and retries are left to the caller."""

import copy
import os
import weakref
from typing import Any

import fsspec

from shardprep.errors import StorageError
from shardprep.storage.clients.blocking import BlockingClient
from shardprep.storage.clients.client import AsyncClient, Client
from shardprep.storage.options import RemoteOptions

__all__ = ["Client", "connect"]

_made: weakref.WeakSet[Client] = weakref.WeakSet()
_inherited: list[Client] = []
# A forked child that collected its parent's clients would close the parent's connections.
os.register_at_fork(after_in_child=lambda: _inherited.extend(_made))


def connect(url: str, options: RemoteOptions) -> Client:
    """A client of the folder at `url`, for the threads of this process only."""

    def make() -> tuple[Any, str]:
        # fsspec changes the nested options of a chained URL in place.
        given = {
            name: copy.copy(value) if isinstance(value, dict) else value
            for name, value in (options.storage_options or {}).items()
        }
        # A shared instance would keep old credentials, and pass our settings on to its users.
        files, root = fsspec.core.url_to_fs(url, **given | {"skip_instance_cache": True})
        return files, root

    try:
        files, root = make()
    except ImportError as error:
        if "s3fs" in f"{error} {error.__cause__}":
            raise StorageError("S3 needs s3fs.\nRun: pip install s3fs") from error
        raise StorageError(str(error)) from error
    except (KeyError, TypeError, ValueError) as error:
        raise StorageError(f"{error}\nCheck the URL and the storage options.") from error
    client: Client
    protocols = {files.protocol} if isinstance(files.protocol, str) else set(files.protocol)
    if not files.async_impl or "::" in url.partition("://")[0]:  # A cache poses as its target.
        client = BlockingClient(files, root, lambda: make()[0])
    elif "s3" in protocols:
        from shardprep.storage.clients.s3_objects import S3Client

        client = S3Client(files, root, options.timeout)
    elif protocols & {"http", "https"}:
        from shardprep.storage.clients.web import WebClient

        client = WebClient(files, root)
    else:
        client = AsyncClient(files, root)
    _made.add(client)
    return client
