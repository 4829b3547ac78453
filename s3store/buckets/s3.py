"""A bucket on S3, or on any server that speaks its protocol."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from io import BytesIO
from typing import TYPE_CHECKING, Any, BinaryIO

from s3store.buckets.base import (
    BINARY,
    PAGE,
    BadRequest,
    Fetched,
    Listed,
    Listing,
    Missing,
    ObjectLock,
    Rule,
    Transient,
    Unfinished,
    Versioning,
    check_size,
)
from s3store.buckets.clock import ServerClock
from s3store.buckets.s3_errors import FAILURES, is_failure, status_of, translate
from s3store.buckets.sdk import Sdk, body_of, timestamp
from s3store.errors import InvalidValueError
from s3store.filenames import content_disposition

if TYPE_CHECKING:
    from s3store.settings import Settings

MAX_EXPIRES = 7 * 24 * 3600
FROZEN_CLASSES = ("GLACIER", "DEEP_ARCHIVE")

_PIECE = 1 << 18
_ALWAYS_MD5_UP_TO = 1 << 20
_CHECK_SHA256 = ("AmazonS3", "MinIO")
"""The `Server` headers of those known to refuse a body that does not match its signed SHA-256."""


class S3Bucket:
    """The `Bucket` under `prefix` in the S3 bucket `name`, which may be an access point's ARN."""

    def __init__(self, name: str, prefix: str, settings: "Settings", client: Any = None) -> None:
        self._name = name
        self._root = f"{prefix}/" if prefix else ""
        self._sdk = Sdk(settings, client)
        self._clock = ServerClock()
        self._encryption = _encryption(settings)
        self._etag_forms = ['"{}"', "{}"]
        """The ways to write the ETag of a read that the server has not refused, the best first."""
        self._checks_sha256 = self._wants_md5 = False

    def now(self) -> float:
        return self._clock.now()

    def get(self, key: str, *, limit: int, unless: str | None = None) -> Fetched | None:
        """A server may refuse or ignore a form of the condition. Later reads then try another."""
        forms = self._etag_forms
        if not (unless and forms):
            found = self._get(key, limit)
        else:
            try:
                found = self._get(key, limit, IfNoneMatch=forms[0].format(unless))
                if found and found.etag == unless:
                    self._etag_forms = forms[::-1]
            except BadRequest:
                found = self._get(key, limit)
                self._etag_forms = forms[1:]
        return None if found and found.etag == unless else found

    def read(self, key: str, start: int, stop: int) -> bytes:
        with self._range(key, start, stop) as body:
            return body.read()

    def read_into(self, key: str, start: int, buffer: memoryview) -> int:
        filled = 0
        with self._range(key, start, start + len(buffer)) as body:
            while piece := body.read(min(_PIECE, len(buffer) - filled)):
                buffer[filled : filled + len(piece)] = piece
                filled += len(piece)
        return filled

    def put(self, key: str, data: bytes, content_type: str = BINARY) -> None:
        _etag(self._send("put_object", key, data, ContentType=content_type, **self._encryption))

    def swap(self, key: str, data: bytes, etag: str | None) -> str:
        condition: dict[str, Any] = {"IfNoneMatch": "*"} if etag is None else {"IfMatch": etag}
        condition |= self._encryption
        return _etag(
            self._call("put_object", key, conditional=True, Body=body_of(data), **condition)
        )

    def delete(self, keys: Sequence[str]) -> dict[str, str]:
        if not keys:
            return {}
        objects = [{"Key": self._root + key} for key in keys]
        reply = self._call("delete_objects", Delete={"Objects": objects, "Quiet": True})
        return {
            error.get("Key", "").removeprefix(self._root): error.get("Code", "no reason given")
            for error in reply.get("Errors", ())
            if error.get("Code") != "NoSuchKey"
        }

    def page(
        self,
        prefix: str,
        *,
        after: str = "",
        token: str | None = None,
        limit: int = PAGE,
        folders: bool = False,
    ) -> Listing:
        query: dict[str, Any] = {"Prefix": self._root + prefix, "MaxKeys": min(limit, PAGE)}
        if token:
            query["ContinuationToken"] = token
        elif after.startswith(prefix) and after:
            query["StartAfter"] = self._root + after
        elif after > prefix:  # Past every key. MinIO refuses a start outside the prefix.
            return Listing([], [], None)
        if folders:
            query["Delimiter"] = "/"
        reply = self._call("list_objects_v2", **query)
        skip = len(self._root)
        objects = [
            Listed(
                item["Key"][skip:],
                item["Size"],
                item["LastModified"].timestamp(),
                item.get("ETag", "").strip('"'),
            )
            for item in reply.get("Contents", ())
            if not item["Key"].endswith("/")  # Consoles make these to show a folder.
        ]
        return Listing(
            objects,
            [item["Prefix"][skip:] for item in reply.get("CommonPrefixes", ())],
            _field(reply, "NextContinuationToken") if _field(reply, "IsTruncated") else None,
        )

    def start_upload(self, key: str, content_type: str) -> str:
        options: dict[str, Any] = {"ContentType": content_type, **self._encryption}
        return str(_field(self._call("create_multipart_upload", key, **options), "UploadId"))

    def put_part(self, key: str, upload: str, number: int, offset: int, data: bytes) -> str:
        reply = self._send("upload_part", key, data, UploadId=upload, PartNumber=number)
        return str(_field(reply, "ETag"))

    def finish_upload(self, key: str, upload: str, receipts: Sequence[str]) -> None:
        parts = {"Parts": [{"PartNumber": n, "ETag": etag} for n, etag in enumerate(receipts, 1)]}
        _etag(self._call("complete_multipart_upload", key, UploadId=upload, MultipartUpload=parts))

    def abort_upload(self, key: str, upload: str) -> None:
        with suppress(Missing):
            self._call("abort_multipart_upload", key, UploadId=upload)

    def unfinished(self) -> list[Unfinished]:
        # MinIO takes the prefix for a whole key, so it shows a folder's uploads only without one.
        # It is asked so only when it names itself: elsewhere a policy may demand the prefix.
        query: dict[str, Any] = {"Prefix": self._root}
        found = []
        while True:
            reply = self._call("list_multipart_uploads", **query)
            if query["Prefix"] and "MinIO" in _header(reply, "server"):
                query["Prefix"] = ""
                continue
            found += [
                Unfinished(key[len(self._root) :], item["UploadId"], self._started(item))
                for item in reply.get("Uploads", ())
                if (key := item["Key"]).startswith(self._root)
            ]
            if not _field(reply, "IsTruncated"):
                return found
            query["KeyMarker"] = reply.get("NextKeyMarker", "")
            query["UploadIdMarker"] = _field(reply, "NextUploadIdMarker")

    def url(self, key: str, expires: int, filename: str) -> str:
        if not 1 <= expires <= MAX_EXPIRES:
            raise InvalidValueError(f"A link lasts from 1 second to 7 days, not {expires} seconds.")
        query = {
            "Bucket": self._name,
            "Key": self._root + key,
            "ResponseContentDisposition": content_disposition(filename),
        }
        with self._translated(key), self._sdk.client() as client:
            return str(client.generate_presigned_url("get_object", query, ExpiresIn=int(expires)))

    def follow(self, url: str) -> bytes:
        reply = self._call("get_object", "link", link=url)  # The link takes the place of this key.
        with self._translated("link"), closing(reply["Body"]) as body:
            return bytes(body.read())

    def versioning(self) -> Versioning:
        status = self._call("get_bucket_versioning").get("Status")
        return "enabled" if status == "Enabled" else "suspended" if status == "Suspended" else "off"

    def object_lock(self) -> ObjectLock:
        reply = self._call("get_object_lock_configuration", expected=404) or {}
        stated = reply.get("ObjectLockConfiguration", {})
        if stated.get("ObjectLockEnabled") != "Enabled":
            return "off"
        return "by default" if stated.get("Rule", {}).get("DefaultRetention") else "on request"

    def lifecycle(self) -> list[Rule]:
        reply = self._call("get_bucket_lifecycle_configuration", expected=404) or {}
        return [rule for stated in reply.get("Rules", ()) if (rule := _rule(stated, self._root))]

    def close(self) -> None:
        self._sdk.close()

    def _get(self, key: str, limit: int, **condition: Any) -> Fetched | None:
        reply = self._call("get_object", key, expected=304, **condition)
        if reply is None:
            return None
        with self._translated(key), closing(reply["Body"]) as body:
            check_size(key, reply.get("ContentLength", 0), limit)
            data = body.read() if "ContentLength" in reply else body.read(limit + 1)
        check_size(key, len(data), limit)
        return Fetched(data, _etag(reply))

    @contextmanager
    def _range(self, key: str, start: int, stop: int) -> Iterator[BinaryIO]:
        """A stream of the object's bytes from `start` up to `stop`."""
        reply = self._call("get_object", key, expected=416, Range=f"bytes={start}-{stop - 1}")
        if reply is None:
            yield BytesIO()
            return
        with self._translated(key), closing(reply["Body"]) as body:
            if "ContentRange" in reply:
                yield body
            else:  # A server that ignores ranges sends the whole object, which has an ETag.
                _etag(reply)
                yield BytesIO(body.read()[start:stop])

    def _send(self, operation: str, key: str, data: bytes, **params: Any) -> Any:
        """Upload an object or a part. A large one is hashed once, where that is check enough.

        Without Content-MD5, botocore signs the body's SHA-256, which is quicker to compute. But
        not every server compares that with the body, and Object Lock demands an MD5 all the same.
        """
        md5 = len(data) <= _ALWAYS_MD5_UP_TO or self._wants_md5 or not self._checks_sha256
        try:
            return self._call(operation, key, md5=md5, Body=body_of(data), **params)
        except (BadRequest, Transient) as failure:
            if md5:
                raise
            # A server may also refuse a request by hanging up before the body has been sent.
            self._wants_md5 = True
            raise Transient(
                str(failure), sent=isinstance(failure, Transient) and failure.sent
            ) from None

    def _started(self, upload: Any) -> float:
        """When an upload began. SeaweedFS does not say, and its uploads count as under way."""
        return float(upload["Initiated"].timestamp()) if "Initiated" in upload else self.now()

    def _call(
        self,
        operation: str,
        key: str = "",
        *,
        expected: Any = None,
        conditional: Any = False,
        link: Any = None,
        md5: Any = True,
        **params: Any,
    ) -> Any:
        """One request. Returns its reply, or None if it fails with the `expected` status."""
        if key:
            params["Key"] = self._root + key
        with self._translated(key, conditional), self._sdk.client(link, md5=md5) as client:
            since = time.monotonic()
            try:
                reply = getattr(client, operation)(Bucket=self._name, **params)
            except FAILURES as error:
                self._observe(getattr(error, "response", None) or {}, since)
                if status_of(error) == expected:
                    return None
                raise
        self._observe(reply, since)
        return reply

    def _observe(self, reply: Any, since: float) -> None:
        if server := _header(reply, "server"):
            self._checks_sha256 = server in _CHECK_SHA256
        if date := _header(reply, "date"):
            with suppress(ValueError):
                self._clock.observe(timestamp(date).timestamp(), since)

    @contextmanager
    def _translated(self, key: str, conditional: bool = False) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not is_failure(error):
                raise
            raise translate(
                error, self._name, key, conditional=conditional, borrowed=self._sdk.borrowed
            ) from None


def _encryption(settings: "Settings") -> dict[str, Any]:
    """What each request that starts an object must say of its encryption."""
    if key := settings.kms_key_id:
        return {"ServerSideEncryption": settings.encryption or "aws:kms", "SSEKMSKeyId": key}
    return {"ServerSideEncryption": settings.encryption} if settings.encryption else {}


def _rule(stated: dict[str, Any], root: str) -> Rule | None:
    where = stated.get("Filter", {})
    where = where | where.get("And", {})
    prefix = where.get("Prefix") or stated.get("Prefix", "")
    tagged = where.get("Tag", {}).get("Key") or where.get("Tags")  # Our objects have no tags.
    overlaps = prefix.startswith(root) or root.startswith(prefix)
    if stated.get("Status") != "Enabled" or tagged or not overlaps:
        return None
    expiration, old = stated.get("Expiration", {}), stated.get("NoncurrentVersionExpiration", {})
    return Rule(
        name=stated.get("ID", ""),
        prefix=prefix[len(root) :],
        any_size=not (where.get("ObjectSizeGreaterThan") or where.get("ObjectSizeLessThan")),
        deletes=bool(expiration.get("Days") or expiration.get("Date")),
        freezes=any(t.get("StorageClass") in FROZEN_CLASSES for t in stated.get("Transitions", ())),
        deletes_old_versions="NoncurrentVersionExpiration" in stated,
        spares_versions=old.get("NewerNoncurrentVersions", 0),
    )


def _header(reply: Any, name: str) -> str:
    return str(reply.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get(name, ""))


def _field(reply: Any, name: str) -> Any:
    """A field that the reply must have. Without it, a gateway's 200 could pass for success."""
    if name not in reply:
        raise Transient(f"the server's reply has no {name}")
    return reply[name]


def _etag(reply: Any) -> str:
    return str(_field(reply, "ETag")).removeprefix("W/").strip('"')
