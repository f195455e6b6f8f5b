"""Listing, writing and removing on S3. Each method is a request that can be made again."""

import os
import posixpath
from contextlib import suppress
from typing import IO, Any

from shardprep.storage import urls
from shardprep.storage.clients.s3 import S3Reader
from shardprep.storage.source_stat import FOLDER, SourceStat, whole_seconds_ns

Cursor = dict[str, str]

_FOLDER_TYPES = ("httpd/unix-directory", "application/x-directory")
_DIRECTORY_BUCKETS = ("--x-s3", "--xa-s3")  # AWS reserves these for them and their access points.


class S3Client(S3Reader):
    def in_directory_bucket(self, name: str) -> bool:
        return self._is_directory_bucket(urls.join(self._root, name))

    async def stat(self, path: str) -> SourceStat:
        if self._key(path) and not path.endswith("/"):
            with suppress(FileNotFoundError):
                reply = await self._call("head_object", path)
                size = int(reply["ContentLength"])
                if not size and reply.get("ContentType", "").startswith(_FOLDER_TYPES):
                    return FOLDER
                return SourceStat(size, whole_seconds_ns(reply["LastModified"]))
        found, more = await self.page(path, "", False, 1, {})
        if found or more or not self._key(path).rstrip("/"):
            return FOLDER
        raise FileNotFoundError(path)

    async def page(
        self, folder: str, prefix: str, deep: bool, length: int, after: Cursor
    ) -> tuple[list[tuple[str, SourceStat]], Cursor]:
        """Keys from the folder on, and where the next page starts, if there is one."""
        start = key + "/" if (key := self._key(folder).removesuffix("/")) else ""
        details = {"Prefix": start + prefix, "MaxKeys": length, **after}
        details |= {} if deep else {"Delimiter": "/"}
        reply = await self._call("list_objects_v2", folder, **details)
        found = [(each["Prefix"], FOLDER) for each in reply.get("CommonPrefixes", ())] + [
            (each["Key"], SourceStat(each["Size"], whole_seconds_ns(each["LastModified"])))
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

    def _is_directory_bucket(self, path: str) -> bool:
        return str(self._files.split_path(path)[0]).endswith(_DIRECTORY_BUCKETS)

    def _key(self, path: str) -> str:
        return str(self._files.split_path(path)[1])


def _typed(path: str) -> dict[str, str]:
    """SeaweedFS is many times slower to serve ranges of a file whose type it has to guess."""
    return {"ContentType": "application/x-tar"} if path.endswith(".tar") else {}
