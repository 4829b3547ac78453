"""The three kinds of bucket, and the URLs that name them."""

import os
import re
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from s3store.buckets.base import Bucket
from s3store.buckets.memory import MemoryBucket
from s3store.errors import ConfigError

if TYPE_CHECKING:
    from s3store.settings import Settings

MAX_PREFIX = 200

_FORMS = "Use s3://bucket/prefix, a folder's path, file:///path or memory://."
_ACCESS_POINT = r"arn:aws[a-z-]*:s3:[a-z0-9-]+:\d{12}:accesspoint[/:][a-z0-9-]+"
_named: dict[str, MemoryBucket] = {}


def connect(settings: "Settings", client: Any = None) -> Bucket:
    """The bucket at `settings.url`. Makes no request and creates nothing."""
    url = canonical_url(settings.url or "")
    if url.startswith("s3://"):
        from s3store.buckets.s3 import S3Bucket

        return S3Bucket(*split_url(url), settings, client)
    if client is not None:
        raise ConfigError(f"A boto3 client was given, but {url} is not an s3:// URL.")
    if url == "memory://":
        return MemoryBucket()
    if url.startswith("memory://"):
        return _named.setdefault(url, MemoryBucket())
    from s3store.buckets.local import LocalBucket

    return LocalBucket(url)


def split_url(url: str) -> tuple[str, str]:
    """The bucket, or the access point's ARN, and the prefix of an `s3://` URL.

    >>> split_url("s3://arn:aws:s3:eu-west-1:123456789012:accesspoint/agents/team/a")
    ('arn:aws:s3:eu-west-1:123456789012:accesspoint/agents', 'team/a')
    """
    rest = url.removeprefix("s3://")
    arn = re.match(rf"{_ACCESS_POINT}(?=/|$)", rest)
    name = arn[0] if arn else rest.partition("/")[0]
    return name, rest.removeprefix(name).strip("/")


def lasting_url(url: str, bucket: Bucket) -> str:
    """A URL that opens this bucket again. A private memory bucket is given a name for that."""
    if url == "memory://" and isinstance(bucket, MemoryBucket):
        url += f"{os.getpid()}-{id(bucket)}"
        _named[url] = bucket
    return url


def canonical_url(url: str) -> str:
    """The one spelling of `s3://bucket/prefix`, `memory://name` or a folder's absolute path."""
    url = url.strip()
    if not url:
        raise ConfigError(f"No archive is named: pass a URL or set S3STORE_URL. {_FORMS}")
    if re.search(r"[\x00-\x1f\x7f]", url):
        raise ConfigError("The archive's URL holds a control character.")
    if re.match(r"(?i)(s3|memory|file)(:(?!//)|//)", url):
        raise ConfigError(f"The archive's URL needs `://` after its scheme. {_FORMS}")
    if url.startswith("arn:aws"):
        return _s3(url)
    found = re.fullmatch(r"([A-Za-z][A-Za-z0-9+.-]+)://(.*)", url)
    if not found:
        return _folder(url)
    scheme, rest = found[1].lower(), found[2]
    if scheme == "s3":
        return _s3(rest)
    if scheme == "memory":
        return f"memory://{rest.strip('/')}"
    if scheme == "file":
        path = unquote(rest).removeprefix("localhost")
        if not path.startswith(("/", "~", ".")):
            raise ConfigError("A file URL takes three slashes, as in file:///var/archive.")
        return _folder(re.sub(r"^/(?=[A-Za-z]:)", "", path) if os.name == "nt" else path)
    raise ConfigError(
        f"{scheme}:// does not name an archive. {_FORMS} A server's address goes in endpoint_url."
    )


def _folder(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _s3(rest: str) -> str:
    name, prefix = split_url(rest)
    if name.startswith("arn:") and not re.fullmatch(_ACCESS_POINT, name):
        raise ConfigError(
            "Of all ARNs, only that of an access point in one region names an archive, as in "
            "s3://arn:aws:s3:REGION:ACCOUNT:accesspoint/NAME/prefix. "
            "Otherwise give the bucket's name, or the access point's alias."
        )
    if not re.fullmatch(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,254}}|{_ACCESS_POINT}", name):
        # Not echoed: people put credentials here.
        raise ConfigError(
            "s3:// must be followed by a bucket's name: letters, digits, dots and hyphens. "
            "A server's address goes in endpoint_url."
        )
    if name.endswith(("--x-s3", "--xa-s3")):
        raise ConfigError(
            f"{name} is an S3 Express bucket, which lists keys out of order. "
            "Use a general purpose bucket."
        )
    if not prefix.isprintable():
        raise ConfigError(f"The prefix {prefix!r} holds a character that is not printable.")
    if len(prefix.encode()) > MAX_PREFIX:
        raise ConfigError(f"The prefix in the archive's URL is over {MAX_PREFIX} bytes.")
    if prefix and {"", ".", ".."} & set(prefix.split("/")):
        raise ConfigError(f"The prefix {prefix!r} has an empty, `.` or `..` segment.")
    return f"s3://{name}/{prefix}".removesuffix("/")
