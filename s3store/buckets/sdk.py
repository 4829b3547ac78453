"""A boto3 client, built or borrowed, with the few corrections that our requests need."""

import threading
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from email.utils import parsedate_to_datetime
from hashlib import md5
from io import BytesIO
from typing import TYPE_CHECKING, Any

import boto3
import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.utils import parse_timestamp

from s3store.errors import ConfigError
from s3store.runtime import reset_after_fork

if TYPE_CHECKING:
    from s3store.settings import Settings

CONNECTIONS = 128
EXPECT_ABOVE = 1 << 20

_ours = ContextVar("s3store_request", default=False)


class _SmallReads(BytesIO):
    """botocore hashes a megabyte at a time, and each thread's heap would keep two of them."""

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size and min(size, 1 << 17))


class Sdk:
    def __init__(self, settings: "Settings", client: Any = None) -> None:
        self.borrowed = client is not None
        self._settings = settings
        self._client: Any = _hooked(client) if self.borrowed else None
        self._lock = threading.Lock()
        reset_after_fork(self)

    def reset(self) -> None:
        # A connection shared with the parent delivers its replies to either process.
        self._lock = threading.Lock()
        if self.borrowed:
            self._client.close()
        else:
            self._client = None

    @contextmanager
    def client(self) -> Iterator[Any]:
        """The client. The hooks act only in this block, so a lender sees no change."""
        with self._lock:
            if self._client is None:
                self._client = _hooked(_build(self._settings))
        token = _ours.set(True)
        try:
            yield self._client
        finally:
            _ours.reset(token)

    def part(self, data: bytes) -> bytes | BytesIO:
        # A borrowed client may frame the body as aws-chunked, which needs reads of full length.
        return data if self.borrowed else _SmallReads(data)

    def close(self) -> None:
        if self._client is not None and not self.borrowed:
            self._client.close()


def _build(settings: "Settings") -> Any:
    core = botocore.session.get_session()
    core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=timestamp)
    config = Config(
        # A hidden retry turns a conditional write that landed into a 412.
        retries={"total_max_attempts": 1, "mode": "standard"},
        max_pool_connections=CONNECTIONS,
        connect_timeout=settings.request_timeout,
        read_timeout=settings.request_timeout,
        tcp_keepalive=True,
        # The default sends aws-chunked bodies, which some servers store as they come.
        # The signature covers the body's SHA-256 instead.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        parameter_validation=False,
    )
    try:
        session = boto3.Session(
            botocore_session=core, profile_name=settings.profile, region_name=settings.region
        )
        return session.client("s3", endpoint_url=settings.endpoint_url, config=config)
    except ValueError:
        raise ConfigError(
            "The endpoint or the region is not valid. "
            "They look like https://host:9000 and eu-west-1."
        ) from None


def timestamp(text: str) -> datetime:
    """The two forms that servers use, parsed many times faster than botocore does."""
    try:
        return parsedate_to_datetime(text) if text.endswith("GMT") else datetime.fromisoformat(text)
    except ValueError:
        return parse_timestamp(text)


def _hooked(client: Any) -> Any:
    if getattr(getattr(client, "meta", None), "service_model", None) is None:
        raise ConfigError("`client` must be a boto3 client, as from boto3.client('s3').")
    for event, hook in (
        ("before-parameter-build.s3.PutObject", _note_size),
        ("before-sign.s3.PutObject", _skip_expect),
        ("before-sign.s3.DeleteObjects", _add_md5),
        ("choose-signer.s3.GetObject", _presign_v4),
    ):
        client.meta.events.register_first(event, hook, unique_id=f"s3store-{event}")
    return client


def _note_size(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    if _ours.get():
        context["s3store_small"] = len(params["Body"]) <= EXPECT_ABOVE


def _skip_expect(request: Any, **_: Any) -> None:
    """Waiting for `100 Continue` costs a trip, which is more than a small body does."""
    if request.context.get("s3store_small"):
        del request.headers["Expect"]


def _add_md5(request: Any, **_: Any) -> None:
    """Many servers insist on the checksum that boto3 no longer sends."""
    if _ours.get() and "Content-MD5" not in request.headers:
        digest = md5(request.body, usedforsecurity=False).digest()
        request.headers["Content-MD5"] = b64encode(digest).decode()


def _presign_v4(signature_version: Any, context: dict[str, Any], **_: Any) -> str | None:
    """boto3 presigns with version 2 by default, which KMS and newer regions refuse."""
    presigning = _ours.get() and context.get("is_presign_request")
    return "s3v4" if presigning and signature_version is not UNSIGNED else None
