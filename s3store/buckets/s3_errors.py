"""What each failure of boto3 means.

Messages are built from codes alone: the texts of servers and of botocore can quote credentials,
signed addresses and keys.
"""

import re
from traceback import walk_tb

from botocore import exceptions as sdk
from botocore.parsers import ResponseParserError
from urllib3.exceptions import HTTPError

from s3store.buckets.base import BadRequest, Missing, Refused, Transient
from s3store.errors import AccessDeniedError, ConfigError, UnavailableError

FAILURES = (sdk.ClientError, sdk.BotoCoreError, ResponseParserError, HTTPError, OSError)

EXPIRED = {"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"}

_THROTTLED = {
    "BandwidthLimitExceeded",
    "EC2ThrottledException",
    "KMS.ThrottlingException",
    "LimitExceededException",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "SlowDown",
    "ThrottledException",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
    "TransactionInProgressException",
}
_PASSING = _THROTTLED | {
    "BadDigest",
    "IDPCommunicationError",
    "IncompleteBody",
    "InternalError",
    "PriorRequestNotComplete",
    "RequestTimeout",
    "RequestTimeoutException",
    "XAmzContentSHA256Mismatch",
}
_FULL = {"QuotaExceeded", "XMinioAdminBucketQuotaExceeded", "XMinioStorageFull"}
_DENIED = EXPIRED | {"InvalidToken"}
_UNSENT = (sdk.EndpointConnectionError, sdk.ConnectTimeoutError)
_BROKEN = (
    sdk.ConnectionError,
    sdk.HTTPClientError,
    sdk.IncompleteReadError,
    sdk.FlexibleChecksumError,
)


def is_failure(error: Exception) -> bool:
    """Whether `translate` knows this error. Any other is a fault in the program."""
    return isinstance(error, FAILURES) or _from_credentials(error)


def code_of(error: sdk.ClientError) -> str:
    """The server's name for the error, without any character that a name would not have."""
    return re.sub(r"[^\w.]", "", error.response.get("Error", {}).get("Code") or "")[:64]


def status_of(error: Exception) -> int:
    """The HTTP status of the server's answer, or 0 if there was none."""
    if not isinstance(error, sdk.ClientError):
        return 0
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def translate(
    error: Exception, bucket: str, key: str, *, conditional: bool, borrowed: bool
) -> Exception:
    """The error to raise in place of boto3's.

    `conditional` says that the request was a conditional write, and `borrowed` that the client may
    have sent it more than once.
    """
    if isinstance(error, sdk.ClientError):
        return _answered(error, bucket, key, conditional)
    cause = type(error).__name__
    if isinstance(error, sdk.SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
        return ConfigError("The server's certificate is not trusted. Set AWS_CA_BUNDLE to its CA.")
    if _from_credentials(error):
        reason = f"the credentials could not be fetched, or were expired when they came ({cause})"
        return Transient(reason, sent=borrowed)
    if isinstance(error, _UNSENT):
        return Transient(f"no connection could be made ({cause})", sent=borrowed)
    if isinstance(error, _BROKEN) or not isinstance(error, sdk.BotoCoreError):
        return Transient(f"no whole reply came ({cause})")
    if isinstance(error, sdk.NoCredentialsError) and borrowed:
        return ConfigError(
            "The boto3 client was made without credentials, and does not look for them again. "
            "Make a new one, or leave `client` out."
        )
    if isinstance(error, sdk.NoCredentialsError | sdk.PartialCredentialsError):
        return ConfigError(
            "No credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            "or name a profile."
        )
    if isinstance(error, sdk.ProfileNotFound | sdk.SSOError | sdk.TokenRetrievalError):
        return ConfigError(f"{error}.")
    return ConfigError(f"boto3 could not make a request ({cause}). Check its configuration.")


def _from_credentials(error: Exception) -> bool:
    """Whether a source of credentials failed. botocore lets some of that out as built-in errors."""
    if isinstance(error, sdk.BotoCoreError | sdk.ClientError):
        return isinstance(error, sdk.CredentialRetrievalError)
    modules = (frame.f_globals.get("__name__") for frame, _ in walk_tb(error.__traceback__))
    return "botocore.credentials" in modules


def _answered(error: sdk.ClientError, bucket: str, key: str, conditional: bool) -> Exception:
    status, code = status_of(error), code_of(error)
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
    if code in _PASSING:  # Some servers throttle with a 403.
        return Transient(f"the server answered {answer}")
    if status in (401, 403) or code in _DENIED:
        return AccessDeniedError(
            f"The bucket {bucket} denied {error.operation_name} ({answer}). Check the credentials, "
            "and that they allow s3:GetObject, PutObject, DeleteObject and ListBucket. "
            "Some buckets also demand the setting `encryption` or `requester_pays`."
        )
    if status == 501:
        needs = "conditional writes" if conditional else error.operation_name
        return ConfigError(
            f"The server does not implement {needs}, or the encryption asked for ({answer})."
        )
    if status in (200, 408, 409, 429, 499) or status >= 500:
        return Transient(f"the server answered {answer}")
    return BadRequest(
        f"The server answered {answer} to {error.operation_name} on the bucket {bucket}. "
        "Check endpoint_url, region, encryption and kms_key_id."
    )
