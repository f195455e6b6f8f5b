"""Reading S3 through s3fs, with one request for each call and little work for each request."""

import copy
import time
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import botocore.config  # type: ignore[import-untyped]
import botocore.exceptions  # type: ignore[import-untyped]

from shardprep.errors import StorageError
from shardprep.storage.clients.client import PAST_THE_END, AsyncClient, checked_range, range_header

CONNECTIONS = 128
# S3 accepts a signature for 15 minutes, and botocore renews credentials 10 before they expire.
SIGNATURE_SECONDS = 120.0
_MOST_SIGNATURES = 4096
_PARTIAL = 206
_NO_CREDENTIALS = (
    botocore.exceptions.NoCredentialsError,
    botocore.exceptions.PartialCredentialsError,
    botocore.exceptions.ProfileNotFound,
    botocore.exceptions.SSOError,
    botocore.exceptions.TokenRetrievalError,
)


class _StatusError(OSError):
    def __init__(self, status: int) -> None:
        super().__init__(f"the server answered {status}")
        self.status = status


@dataclass
class _RangedGet:
    """A GET whose signature leaves out the range, so that it serves for any range of its file.

    Building and signing a request takes botocore several times as long as sending it.
    """

    first_range: str
    expires: float
    session: Any
    request: Any = None


_being_signed: ContextVar[_RangedGet | None] = ContextVar("being_signed", default=None)


def _add_range(request: Any, **_: object) -> None:
    if get := _being_signed.get():
        request.headers["Range"] = get.first_range
        get.request = request


class S3Reader(AsyncClient):
    is_s3 = True

    def __init__(self, files: Any, root: str, timeout: float) -> None:
        super().__init__(files, root)
        self._signed: dict[str, _RangedGet] = {}
        settings = {
            "max_pool_connections": CONNECTIONS,
            "retries": {"total_max_attempts": 1},
            "connect_timeout": 2 * timeout,  # The caller keeps the time.
            "read_timeout": 2 * timeout,
        }
        if "response_checksum_validation" in botocore.config.Config.OPTION_DEFAULTS:
            settings["response_checksum_validation"] = "when_required"  # Datasets have their own.
        files.config_kwargs = settings | files.config_kwargs
        files.retries = 1  # s3fs counts tries.

    async def read(self, path: str) -> bytes:
        return await _body(await self._call("get_object", path))  # s3fs would ask the size first.

    async def size(self, path: str) -> int:
        return int((await self._call("head_object", path))["ContentLength"])

    async def read_range(self, path: str, start: int, stop: int) -> bytes:
        get = self._signed.get(path)
        if get and time.monotonic() < get.expires:
            request = copy.copy(get.request)
            request.headers = {**request.headers, "Range": range_header(start, stop)}
            reply = await get.session.send(request)
            data, status = await reply.content, reply.status_code
            if status == _PARTIAL:
                return checked_range(data, reply.headers.get("Content-Range"), start, stop)
            if status == PAST_THE_END:
                return b""
            if status >= 500 or status == 429:
                raise _StatusError(status)
            self._signed.pop(path, None)  # botocore either renews the signature or explains.
        return await self._sign_and_read(path, start, stop)

    async def _sign_and_read(self, path: str, start: int, stop: int) -> bytes:
        client = await self._client(path)
        client.meta.events.register("before-send.s3.GetObject", _add_range, "shardprep-range")
        session = getattr(getattr(client, "_endpoint", None), "http_session", None)
        get = _RangedGet(range_header(start, stop), time.monotonic() + SIGNATURE_SECONDS, session)
        _being_signed.set(get)  # Each request is a task with a context of its own.
        reply = await self._call("get_object", path)
        data = await _body(reply)
        if reply["ResponseMetadata"]["HTTPStatusCode"] != _PARTIAL:
            return data[start:stop]
        if session:
            if len(self._signed) >= _MOST_SIGNATURES:
                del self._signed[next(iter(self._signed))]
            self._signed[path] = get
        return checked_range(data, reply.get("ContentRange"), start, stop)

    async def _client(self, path: str) -> Any:
        try:
            await self._files.set_session()
        except (*_NO_CREDENTIALS, ValueError) as error:
            raise _explain(error) from error
        return await self._files.get_s3(self._files.split_path(path)[0])

    async def _call(self, operation: str, path: str, **details: Any) -> Any:
        """s3fs drops the arguments that an operation does not take."""
        await self._client(path)
        bucket, key, _ = self._files.split_path(path)
        try:
            return await self._files._call_s3(
                operation, Bucket=bucket, Key=key, **self._files.req_kw, **details
            )
        except (*_NO_CREDENTIALS, botocore.exceptions.ParamValidationError) as error:
            raise _explain(error) from error


async def _body(reply: Any) -> bytes:
    try:
        return bytes(await reply["Body"].read())
    finally:
        reply["Body"].close()


def _explain(error: Exception) -> StorageError:
    if isinstance(error, _NO_CREDENTIALS):
        return StorageError(
            f"{error}\nSet AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. "
            "A public bucket needs the storage option anon=True."
        )
    return StorageError(f"{error}\nCheck the URL and the storage options.")
