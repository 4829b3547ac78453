"""What each failure of boto3 means.

Messages are built from codes alone: the texts of servers and of botocore can quote credentials,
signed addresses and keys.
"""

import re

from botocore import exceptions as sdk
from botocore.parsers import ResponseParserError
from urllib3.exceptions import HTTPError

from s3store.buckets.base import Missing, Refused, Transient
from s3store.errors import AccessDeniedError, ConfigError, UnavailableError

FAILURES = (sdk.ClientError, sdk.BotoCoreError, ResponseParserError, HTTPError, OSError)

_PASSING = {
    "BadDigest",
    "IncompleteBody",
    "InternalError",
    "KMS.ThrottlingException",
    "RequestTimeout",
    "SlowDown",
    "Throttling",
    "XAmzContentSHA256Mismatch",
}
_FULL = {"QuotaExceeded", "XMinioAdminBucketQuotaExceeded", "XMinioStorageFull"}
_DENIED = {"ExpiredToken", "InvalidToken", "TokenRefreshRequired"}
_UNSENT = (sdk.EndpointConnectionError, sdk.ConnectTimeoutError, sdk.CredentialRetrievalError)
_BROKEN = (
    sdk.ConnectionError,
    sdk.HTTPClientError,
    sdk.IncompleteReadError,
    sdk.FlexibleChecksumError,
)


def status_of(error: Exception) -> int:
    if not isinstance(error, sdk.ClientError):
        return 0
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def translate(
    error: Exception, bucket: str, key: str, *, conditional: bool, borrowed: bool
) -> Exception:
    """`borrowed` says that the client may have sent the request more than once."""
    if isinstance(error, sdk.ClientError):
        return _answered(error, bucket, key, conditional)
    cause = type(error).__name__
    if isinstance(error, sdk.SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
        return ConfigError("The server's certificate is not trusted. Set AWS_CA_BUNDLE to its CA.")
    if isinstance(error, _UNSENT):
        return Transient(f"no connection could be made ({cause})", sent=borrowed)
    if isinstance(error, _BROKEN) or not isinstance(error, sdk.BotoCoreError):
        return Transient(f"no whole reply came ({cause})")
    if isinstance(error, sdk.NoCredentialsError | sdk.PartialCredentialsError):
        return ConfigError(
            "No credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            "or name a profile."
        )
    if isinstance(error, sdk.ProfileNotFound | sdk.SSOError | sdk.TokenRetrievalError):
        return ConfigError(f"{error}.")
    return ConfigError(f"boto3 could not make a request ({cause}). Check its configuration.")


def _answered(error: sdk.ClientError, bucket: str, key: str, conditional: bool) -> Exception:
    status = status_of(error)
    code = re.sub(r"[^\w.]", "", error.response.get("Error", {}).get("Code") or "")[:64]
    answer = f"{status} {code}" if code and code != str(status) else str(status)
    if conditional and error.response.get("ResponseMetadata", {}).get("RetryAttempts"):
        return Transient(f"the server answered {answer} after boto3 had sent it again")
    if conditional and (status == 412 or code == "NoSuchKey"):
        return Refused()
    if code in ("NoSuchKey", "NoSuchUpload"):
        return Missing(key)
    if code == "NoSuchBucket":
        return ConfigError(f"The bucket {bucket} does not exist. Create it, or correct the URL.")
    if code in _FULL or status == 507:
        return UnavailableError(f"The bucket {bucket} is full ({answer}).")
    if code == "RequestTimeTooSkewed":
        return ConfigError("The server refuses requests because this machine's clock is wrong.")
    if status in (401, 403) or code in _DENIED:
        return AccessDeniedError(
            f"The bucket {bucket} denied {error.operation_name} ({answer}). Check the credentials, "
            "and that they allow s3:GetObject, PutObject, DeleteObject and ListBucket."
        )
    if status == 501:
        needs = "conditional writes" if conditional else error.operation_name
        return ConfigError(
            f"The server does not implement {needs}, or the encryption asked for ({answer})."
        )
    if status in (200, 408, 409, 429, 499) or status >= 500 or code in _PASSING:
        return Transient(f"the server answered {answer}")
    return ConfigError(
        f"The server answered {answer} to {error.operation_name} on the bucket {bucket}. "
        "Check endpoint_url, region and kms_key_id."
    )
