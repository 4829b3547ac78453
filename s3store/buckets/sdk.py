"""A boto3 client, built or borrowed, with the few corrections that our requests need."""

import hashlib
import re
import threading
import zlib
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache
from io import BytesIO
from typing import TYPE_CHECKING, Any, NamedTuple

import boto3
import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import ClientError, NoCredentialsError
from botocore.handlers import add_retry_headers
from botocore.utils import parse_timestamp

from s3store.buckets.base import Transient
from s3store.buckets.s3_errors import EXPIRED, code_of
from s3store.errors import ConfigError
from s3store.runtime import reset_after_fork

if TYPE_CHECKING:
    from s3store.settings import Settings

CONNECTIONS = 128
EXPECT_ABOVE = 1 << 20

_BLOCK = 1 << 17
_CHECKSUMMED = ("PutObject", "UploadPart", "DeleteObjects")
_AMAZON = re.compile(
    r"https://s3(?P<fips>-fips)?(?P<dualstack>\.dualstack)?(\.(?P<region>[a-z0-9-]+))?"
    r"\.amazonaws\.com(\.cn)?/?"
)
_PAYER = {"x-amz-request-payer": "requester"}


class _Use(NamedTuple):
    """What the hooks must know of the request that s3store is making."""

    region: str
    requester_pays: bool
    link: str | None
    md5: bool


_use: ContextVar[_Use | None] = ContextVar("s3store_request", default=None)


class _SmallReads(BytesIO):
    """botocore hashes a stream a megabyte at a time, and each thread would keep two of those."""

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size and min(size, _BLOCK))


def body_of(data: bytes) -> bytearray | BytesIO:
    """The data as botocore sends it most cheaply.

    It would wrap bytes in a stream, but sends a bytearray as it is. More than a block must still
    be a stream, so that `request_timeout` applies to each block and not to the whole.
    """
    return bytearray(data) if len(data) <= _BLOCK else _SmallReads(data)


class Sdk:
    """Lends out one boto3 client: the user's, or else one that is built at the first request."""

    def __init__(self, settings: "Settings", client: Any = None) -> None:
        self.borrowed = client is not None
        self._settings = settings
        self._client: Any = _hooked(client) if self.borrowed else None
        self._credentials: object = None
        self._lock = threading.Lock()
        reset_after_fork(self)

    def reset(self) -> None:
        """Drop the connections after a fork, or their replies would go to either process."""
        self._lock = threading.Lock()
        if self.borrowed:
            self._client.close()
        else:
            self._client = None

    @contextmanager
    def client(self, link: str | None = None, *, md5: bool = True) -> Iterator[Any]:
        """The client. Our hooks act only in this block, so a user's own client is unchanged.

        With `link`, a request goes to that address, and carries no credentials but the link's.
        Without `md5`, a body goes with no checksum if its SHA-256 is signed.
        """
        with self._lock:
            if self._client is None:
                self._connect()
            client = self._client
        token = _use.set(_Use(client.meta.region_name, self._settings.requester_pays, link, md5))
        try:
            yield client
        except ClientError as error:
            if code_of(error) in EXPIRED and not self.borrowed and self._renew(client):
                raise Transient("the credentials had expired", sent=False) from None
            raise
        finally:
            _use.reset(token)

    def close(self) -> None:
        """Drop idle connections, unless they are a lender's."""
        if self._client is not None and not self.borrowed:
            self._client.close()

    def _connect(self) -> None:
        """Look for credentials and build a client. After a failure, the next request tries anew."""
        core = botocore.session.get_session()
        parsers = core.get_component("response_parser_factory")
        parsers.set_parser_defaults(timestamp_parser=timestamp)
        session = boto3.Session(
            botocore_session=core,
            profile_name=self._settings.profile,
            region_name=self._settings.region,
        )
        if (found := session.get_credentials()) is None:  # A client would never look again.
            raise NoCredentialsError
        client = _hooked(_build(session, self._settings))
        self._credentials, self._client = found.get_frozen_credentials(), client

    def _renew(self, rejected: Any) -> bool:
        """Whether other credentials are found. botocore reads a file of them only once."""
        with self._lock:
            if self._client is not rejected:
                return True
            before = self._credentials
            self._connect()
            return self._credentials != before


def _build(session: boto3.Session, settings: "Settings") -> Any:
    config = Config(
        # A hidden retry turns a conditional write that landed into a 412.
        retries={"total_max_attempts": 1, "mode": "standard"},
        max_pool_connections=CONNECTIONS,
        connect_timeout=settings.request_timeout,
        read_timeout=settings.request_timeout,
        tcp_keepalive=True,
        parameter_validation=False,
        # `_set_headers` would only undo the work of choosing a checksum.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    try:
        client = session.client("s3", endpoint_url=settings.endpoint_url, config=config)
    except ValueError:
        raise ConfigError(
            "The endpoint or the region is not valid. "
            "They look like https://host:9000 and eu-west-1."
        ) from None
    # With retries off, these hooks would take time in each request and decide nothing.
    client.meta.events.unregister("request-created", add_retry_headers)
    client.meta.events.unregister("needs-retry.s3", unique_id="retry-config-s3")
    return client


@lru_cache(maxsize=4)  # Every reply within a second has the same date.
def timestamp(text: str) -> datetime:
    """The two forms that servers use, parsed many times faster than botocore does."""
    try:
        return parsedate_to_datetime(text) if text.endswith("GMT") else datetime.fromisoformat(text)
    except ValueError:
        return parse_timestamp(text)


def _hooked(client: Any) -> Any:
    if getattr(getattr(client, "meta", None), "service_model", None) is None:
        raise ConfigError("`client` must be a boto3 client, as from boto3.client('s3').")
    events = client.meta.events
    for register, event, hook in (
        (events.register_last, "before-call.s3", _set_headers),
        (events.register_first, "before-endpoint-resolution.s3", _use_regional_host),
        (events.register_last, "before-endpoint-resolution.s3", _leave_wrong_host),
        (events.register_last, "before-endpoint-resolution.s3", _sign_for_region),
        (events.register_first, "choose-signer.s3.GetObject", _sign_with_v4),
        (events.register_first, "before-sign.s3.GetObject", _pay_in_query),
        (events.register_first, "before-send.s3.GetObject", _follow_link),
    ):
        register(event, hook, unique_id=f"s3store{hook.__name__}")
    return client


def _set_headers(model: Any, params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    if (use := _use.get()) is None:
        return
    headers, body = params["headers"], params["body"]
    # Some servers refuse boto3's own checksums, and some store its aws-chunked framing as data.
    context.pop("checksum", None)
    headers.pop("x-amz-checksum-mode", None)
    if model.name in _CHECKSUMMED:
        data = body.getvalue() if isinstance(body, BytesIO) else body
        if use.md5 or not _signs_bodies(context["client_config"]):
            headers.update(_checksum(data))
        if len(data) <= EXPECT_ABOVE:  # Waiting for `100 Continue` would cost more than the body.
            headers.pop("Expect", None)
    if use.requester_pays:
        headers.update(_PAYER)


def _signs_bodies(config: Any) -> bool:
    """Whether a client so configured signs the SHA-256 of a body that has no other checksum."""
    is_on = (config.s3 or {}).get("payload_signing_enabled") in (None, True)
    return is_on and config.signature_version == "s3v4"


def _checksum(data: bytes) -> dict[str, str]:
    """The header that Object Lock demands of a PUT, and that many servers demand of a delete.

    Over HTTPS, botocore signs Content-MD5 in place of the body's SHA-256, so it is the only hash.
    """
    try:
        name, digest = "Content-MD5", hashlib.new("md5", data, usedforsecurity=False).digest()
    except ValueError:  # The strictest FIPS builds have no MD5 at all. Amazon S3 takes this too.
        name, digest = "x-amz-checksum-crc32", zlib.crc32(data).to_bytes(4)
    return {name: b64encode(digest).decode()}


def _is_our_link(context: dict[str, Any]) -> bool:
    return bool(context.get("is_presign_request") and _use.get())


def _use_regional_host(context: dict[str, Any], **_: Any) -> None:
    """Give a link the host that requests go to. The global one does not serve every region."""
    if _is_our_link(context):
        context["use_global_endpoint"] = False


def _leave_wrong_host(builtins: dict[str, Any], params: dict[str, Any], **_: Any) -> None:
    """Let botocore choose the host if the endpoint is Amazon's, but cannot serve the bucket.

    An archive that is pickled or copied from has its borrowed client's host as its endpoint.
    """
    if (use := _use.get()) and (host := _AMAZON.fullmatch(builtins.get("SDK::Endpoint") or "")):
        is_redirected = builtins["AWS::Region"] not in (use.region, host["region"])
        if is_redirected or params["Bucket"].startswith("arn:"):
            builtins["SDK::Endpoint"] = None
            builtins["AWS::UseFIPS"] = bool(host["fips"])
            builtins["AWS::UseDualStack"] = bool(host["dualstack"])


def _sign_for_region(builtins: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    """Sign a link for the region that a redirect has named, and not for the client's own."""
    if _is_our_link(context) and builtins["AWS::Region"] != "aws-global":
        context["signing"] = {"region": builtins["AWS::Region"]}


def _sign_with_v4(signature_version: Any, context: dict[str, Any], **_: Any) -> str | None:
    """Sign links with version 4. KMS and newer regions refuse boto3's default, version 2."""
    return "s3v4" if _is_our_link(context) and signature_version is not UNSIGNED else None


def _pay_in_query(request: Any, **_: Any) -> None:
    """boto3 would sign `RequestPayer` as a header, which no browser sends."""
    if _is_our_link(request.context) and (use := _use.get()) and use.requester_pays:
        request.params = _PAYER.copy()


def _follow_link(request: Any, **_: Any) -> None:
    """Fetch a link as a browser would, but with the client's proxy and trusted certificates."""
    if (use := _use.get()) and use.link:
        request.url = use.link
        request.headers.clear()
