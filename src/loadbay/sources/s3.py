"""A prefix in an S3 bucket."""

import errno
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import boto3
from boto3.s3.transfer import TransferConfig
from botocore import exceptions
from botocore.config import Config

from loadbay.core.secrets import Url, expand, expand_secret
from loadbay.errors import AwayError, SetupError
from loadbay.settings import Feed
from loadbay.sources.base import Source, SourceFile, describe

_WRONG_SETUP = {"NoSuchBucket", "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "PermanentRedirect"}
_KEPT = ("ServerSideEncryption", "SSEKMSKeyId", "BucketKeyEnabled", "StorageClass")  # a copy would get the bucket's
_REPLACED = 412


class S3(Source):
    renames = False
    has_modification_times = True
    default_settle = 0.0  # an object appears only once it is whole

    def __init__(self, feed: Feed, url: Url) -> None:
        # Rooted, so that at the top of a bucket `../success` is `success`.
        super().__init__(feed, url.path or "/", url.origin)
        settings, self._bucket = feed.source, url.host
        secret = settings.secret_access_key
        config = Config(connect_timeout=settings.timeout, read_timeout=settings.timeout, retries={"mode": "standard"})
        try:
            self._client = boto3.Session().client(
                "s3",
                endpoint_url=expand(settings.endpoint_url or "", "source.endpoint_url") or None,
                region_name=expand(settings.region or "", "source.region") or None,
                aws_access_key_id=expand(settings.access_key_id or "", "source.access_key_id") or None,
                aws_secret_access_key=secret and expand_secret(secret, "source.secret_access_key"),
                config=config,
            )
        except (ValueError, exceptions.BotoCoreError) as error:
            raise SetupError(f"{feed.file}: source: {error}.") from None

    def _object(self, path: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._full(path).lstrip("/")}

    @contextmanager
    def _classified_errors(self) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            if error.response["Error"].get("Code") in _WRONG_SETUP:
                raise SetupError(f"{self.show()}: {error} Check `source.url` and the credentials.") from None
            if status >= 500 or status in (408, 429):
                raise AwayError(f"{self.show()} is away: {error}") from None
            raise OSError({404: errno.ENOENT, 403: errno.EACCES}.get(status, errno.EIO), str(error)) from None
        except (exceptions.NoCredentialsError, exceptions.ParamValidationError) as error:
            raise SetupError(
                f"{self.show()}: {error}. Check `source.url`, `source.access_key_id` and `source.secret_access_key`."
            ) from None
        except exceptions.BotoCoreError as error:
            raise AwayError(f"{self.show()} is away: {error}. The next run tries again.") from None

    def list(self) -> list[SourceFile]:
        prefix = (self._object(".")["Key"] + "/").lstrip("/")
        try:
            with self._classified_errors():
                pages = self._client.get_paginator("list_objects_v2").paginate(
                    Bucket=self._bucket, Prefix=prefix, Delimiter="/"
                )
                found = [item for page in pages for item in page.get("Contents", ())]
        except OSError as error:
            raise SetupError(f"{self.show()} cannot be listed: {describe(error)}. Check the rights.") from None
        return [_entry(item["Key"][len(prefix) :], item["Size"], item) for item in found if item["Key"] != prefix]

    def stat(self, path: str) -> SourceFile | None:
        try:
            with self._classified_errors():
                found = self._client.head_object(**self._object(path))
        except FileNotFoundError:
            return None
        return _entry(path, found["ContentLength"], found)

    @contextmanager
    def open(self, path: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as copy:
            with self._classified_errors():
                shutil.copyfileobj(self._client.get_object(**self._object(path))["Body"], copy)
            copy.seek(0)
            yield copy

    def put(self, path: str, content: IO[bytes]) -> None:
        with self._classified_errors():
            self._client.upload_fileobj(content, **self._object(path))

    def move(self, path: str, destination: str) -> None:
        self.put_away(path, "", destination)

    def put_away(self, path: str, stamp: str, destination: str | None) -> None:
        """Copies and deletes only the object that was seen. One that has replaced it meanwhile stays."""
        if destination and self.stat(destination):
            raise FileExistsError(errno.EEXIST, f"{self.show(destination)} exists")
        with self._classified_errors():
            found = self._client.head_object(**self._object(path))
            seen = _entry(path, found["ContentLength"], found)
            if stamp not in ("", seen.stamp):
                return
            try:
                if destination:
                    # A copy in one piece keeps the object's tags and metadata. S3 allows that up to 5 GB.
                    whole = TransferConfig(multipart_threshold=5 * 10**9)
                    extra = {name: found[name] for name in _KEPT if found.get(name)}
                    extra |= {"TaggingDirective": "COPY", "CopySourceIfMatch": found["ETag"]}
                    self._client.copy(self._object(path), **self._object(destination), ExtraArgs=extra, Config=whole)
                if self.stat(path) == seen:  # for a server that ignores the condition
                    self._delete_if(path, found["ETag"])
            except exceptions.ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] != _REPLACED:
                    raise

    def _delete_if(self, path: str, tag: str) -> None:
        try:
            self._client.delete_object(**self._object(path), IfMatch=tag)
        except exceptions.ClientError as error:
            if error.response["Error"].get("Code") != "NotImplemented":
                raise
            self.delete(path)

    def delete(self, path: str) -> None:
        with self._classified_errors():
            self._client.delete_object(**self._object(path))

    def close(self) -> None:
        self._client.close()


def _entry(name: str, size: int, found: dict[str, Any]) -> SourceFile:
    modified_at = int(found["LastModified"].timestamp())  # a listing may have fractions of a second, and HEAD has none
    return SourceFile(name, size, f"{size}:{modified_at}:{found['ETag']}", modified_at=modified_at)
