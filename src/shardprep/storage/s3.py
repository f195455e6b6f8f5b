"""The S3 client. s3fs supplies the session, and each call here is one request to botocore.

Building and signing a request takes botocore several times as long as sending it. So a ranged GET
is signed without its range, and the same request is then sent again for other ranges of its file.
"""

import copy
import inspect
import os
import posixpath
import time
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import IO, Any

import botocore.config  # type: ignore[import-untyped]
import botocore.exceptions  # type: ignore[import-untyped]
from aiobotocore.config import AioConfig  # type: ignore[import-untyped]
from aiobotocore.httpsession import AIOHTTPSession  # type: ignore[import-untyped]
from s3fs.errors import translate_boto_error  # type: ignore[import-untyped]

from shardprep.errors import StorageError
from shardprep.storage import urls
from shardprep.storage.clients import (
    PARTIAL,
    PAST_THE_END,
    AsyncClient,
    checked_range,
    range_header,
    whole_seconds_ns,
)
from shardprep.storage.folder import FOLDER, FileStat

Cursor = dict[str, str]

CONNECTIONS = 128
# S3 accepts a signature for 15 minutes, and botocore renews credentials 10 before they expire.
SIGNATURE_SECONDS = 120.0
_MOST_SIGNATURES = 4096
_FOLDER_TYPES = ("httpd/unix-directory", "application/x-directory")
_DIRECTORY_BUCKETS = ("--x-s3", "--xa-s3")  # AWS reserves these for them and their access points.
_NO_CREDENTIALS = (
    botocore.exceptions.NoCredentialsError,
    botocore.exceptions.PartialCredentialsError,
    botocore.exceptions.ProfileNotFound,
    botocore.exceptions.SSOError,
    botocore.exceptions.TokenRetrievalError,
)


class S3Client(AsyncClient):
    """Reads, lists, writes and removes objects. Any of its requests can safely be repeated."""

    is_s3 = True

    def __init__(self, files: Any, root: str, timeout: float) -> None:
        super().__init__(files, root)
        self._signed: dict[str, _RangedGet] = {}
        settings: dict[str, Any] = {
            "max_pool_connections": CONNECTIONS,
            "retries": {"total_max_attempts": 1},
            "connect_timeout": 2 * timeout,  # The caller keeps the time.
            "read_timeout": 2 * timeout,
        }
        if "response_checksum_validation" in botocore.config.Config.OPTION_DEFAULTS:
            settings["response_checksum_validation"] = "when_required"  # Datasets have their own.
        if "http_session_cls" in inspect.signature(AioConfig).parameters:  # Since 2.12.2.
            settings["http_session_cls"] = _RecordingSession
        files.config_kwargs = settings | files.config_kwargs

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
            if status == PARTIAL:
                return checked_range(data, reply.headers.get("Content-Range"), start, stop)
            if status == PAST_THE_END:
                return b""
            if status >= 500 or status == 429:
                raise _StatusError(status)
            self._signed.pop(path, None)  # botocore either renews the signature or explains.
        return await self._sign_and_read(path, start, stop)

    def in_directory_bucket(self, name: str) -> bool:
        return self._is_directory_bucket(urls.join(self._root, name))

    async def stat(self, path: str) -> FileStat:
        if self._key(path) and not path.endswith("/"):
            with suppress(FileNotFoundError):
                reply = await self._call("head_object", path)
                size = int(reply["ContentLength"])
                if not size and reply.get("ContentType", "").startswith(_FOLDER_TYPES):
                    return FOLDER
                return FileStat(size, whole_seconds_ns(reply["LastModified"]))
        found, more = await self.page(path, "", False, 1, {})
        if found or more or not self._key(path).rstrip("/"):
            return FOLDER
        raise FileNotFoundError(path)

    async def page(
        self, folder: str, prefix: str, deep: bool, length: int, after: Cursor
    ) -> tuple[list[tuple[str, FileStat]], Cursor]:
        """Return a page of keys relative to the folder, and the next page's start, if any."""
        start = key + "/" if (key := self._key(folder).removesuffix("/")) else ""
        details = {"Prefix": start + prefix, "MaxKeys": length, **after}
        details |= {} if deep else {"Delimiter": "/"}
        reply = await self._call("list_objects_v2", folder, **details)
        found = [(each["Prefix"], FOLDER) for each in reply.get("CommonPrefixes", ())] + [
            (each["Key"], FileStat(each["Size"], whole_seconds_ns(each["LastModified"])))
            for each in reply.get("Contents", ())
        ]
        following: Cursor = {}
        if reply.get("IsTruncated"):
            # Under a nested prefix, the tokens of SeaweedFS end a listing after its first page.
            token = {"ContinuationToken": reply.get("NextContinuationToken", "")}
            by_key = found and not self._is_directory_bucket(folder)
            following = {"StartAfter": found[-1][0]} if by_key else token
        return [(key[len(start) :], stat) for key, stat in found], following

    async def put(self, path: str, file: IO[bytes], size: int) -> None:
        await self._call("put_object", path, Body=os.pread(file.fileno(), size, 0), **_typed(path))

    async def remove(self, path: str) -> None:
        await self._call("delete_object", path)

    async def begin_upload(self, path: str) -> str:
        return str((await self._call("create_multipart_upload", path, **_typed(path)))["UploadId"])

    async def put_piece(self, path: str, upload: str, number: int, data: bytes) -> str:
        reply = await self._call("upload_part", path, UploadId=upload, PartNumber=number, Body=data)
        return str(reply["ETag"])

    async def finish_upload(self, path: str, upload: str, tags: list[str]) -> None:
        pieces = [{"PartNumber": number, "ETag": tag} for number, tag in enumerate(tags, 1)]
        await self._call(
            "complete_multipart_upload", path, UploadId=upload, MultipartUpload={"Parts": pieces}
        )

    async def abort_upload(self, path: str, upload: str) -> None:
        with suppress(FileNotFoundError):
            await self._call("abort_multipart_upload", path, UploadId=upload)

    async def unfinished_uploads(self, path: str) -> list[str]:
        prefix = key = self._key(path)
        if self._is_directory_bucket(path):  # Its prefixes must end in a slash.
            prefix = key.removesuffix(posixpath.basename(key))
        reply: Any = await self._call("list_multipart_uploads", path, Prefix=prefix)
        return [each["UploadId"] for each in reply.get("Uploads", ()) if each["Key"] == key]

    async def _sign_and_read(self, path: str, start: int, stop: int) -> bytes:
        client = await self._client(path)
        client.meta.events.register("before-send.s3.GetObject", _add_range, "shardprep-range")
        get = _RangedGet(range_header(start, stop), time.monotonic() + SIGNATURE_SECONDS)
        _being_signed.set(get)  # Each request is a task with a context of its own.
        reply = await self._call("get_object", path)
        data = await _body(reply)
        if reply["ResponseMetadata"]["HTTPStatusCode"] != PARTIAL:
            return data[start:stop]
        if get.session:  # With another class of session, each range is signed anew.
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
        """Make one request, with those of the user's extra arguments that the operation takes."""
        client, files = await self._client(path), self._files
        bucket, key, _ = files.split_path(path)
        given = files.s3_additional_kwargs | files.req_kw | {"Bucket": bucket, "Key": key} | details
        meta = client.meta
        takes = meta.service_model.operation_model(meta.method_to_api_mapping[operation])
        arguments = {
            name: value
            for name, value in given.items()
            if name in takes.input_shape.members and value is not None
        }
        try:
            return await getattr(client, operation)(**arguments)
        except botocore.exceptions.ClientError as error:
            raise translate_boto_error(error) from error
        except (*_NO_CREDENTIALS, botocore.exceptions.ParamValidationError) as error:
            raise _explain(error) from error

    def _is_directory_bucket(self, path: str) -> bool:
        return str(self._files.split_path(path)[0]).endswith(_DIRECTORY_BUCKETS)

    def _key(self, path: str) -> str:
        return str(self._files.split_path(path)[1])


@dataclass
class _RangedGet:
    """A signed GET that serves for any range of its file, and the session that can send it."""

    first_range: str
    expires: float
    request: Any = None
    session: Any = None


_being_signed: ContextVar[_RangedGet | None] = ContextVar("being_signed", default=None)


def _add_range(request: Any, **_: object) -> None:
    """Add the range to a request that botocore has signed and is about to send."""
    if get := _being_signed.get():
        request.headers["Range"] = get.first_range
        get.request = request


class _RecordingSession(AIOHTTPSession):  # type: ignore[misc]
    """aiobotocore's HTTP session, with the user's proxies and certificates, made reachable."""

    async def send(self, request: Any) -> Any:
        if (get := _being_signed.get()) and get.request is request:
            get.session = self
        return await super().send(request)


class _StatusError(OSError):
    def __init__(self, status: int) -> None:
        super().__init__(f"the server answered {status}")
        self.status = status


def _typed(path: str) -> dict[str, str]:
    """Name a shard's type. SeaweedFS serves ranges many times slower if it has to guess it."""
    return {"ContentType": "application/x-tar"} if path.endswith(".tar") else {}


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
