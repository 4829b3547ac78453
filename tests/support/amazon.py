"""Amazon S3's hosts and regions, imitated on loopback. Nothing is sent to Amazon."""

import hashlib
import hmac
import re
from contextlib import contextmanager
from unittest.mock import patch
from urllib.parse import parse_qsl, quote, urlsplit

from botocore.awsrequest import AWSRequest
from botocore.httpsession import URLLib3Session

from tests.support.proxy import Proxy, Reply
from tests.support.servers import BUCKET, ENVIRONMENT

ADDRESS = "x-test-address"
"""The header that tells the proxy where a request was meant to go."""


@contextmanager
def amazon(moto, region):
    """Divert all that boto3 sends to a proxy, which acts as if `BUCKET` were in `region`.

    Requests are diverted only inside the block, so leave nothing to the background.
    """
    send = URLLib3Session.send

    def divert(session, request):
        address = urlsplit(request.url)
        is_path_style = address.netloc.startswith(("s3.", "s3-fips."))
        path = address.path if is_path_style else f"/{BUCKET}{address.path}"
        request.headers[ADDRESS] = request.url
        request.url = f"{wire.endpoint}{path}?{address.query}"
        return send(session, request)

    with (
        Proxy(moto, rule=lambda request: _judge(request, region)) as wire,
        patch.object(URLLib3Session, "send", divert),
    ):
        yield wire


def download(link):
    """The status and the body that a browser would get for a link, inside `amazon`."""
    assert URLLib3Session.send.__name__ == "divert"
    reply = URLLib3Session().send(AWSRequest("GET", link).prepare())
    return reply.status_code, reply.content


def _judge(request, region):
    address = urlsplit(request.headers[ADDRESS])
    query = dict(parse_qsl(address.query))
    is_link = "X-Amz-Signature" in query
    signed_for = (query.get("X-Amz-Credential") or request.headers["authorization"]).split("/")[2]
    of_host = re.search(r"\.([a-z]{2}-[a-z]+-\d)\.amazonaws\.com$", address.netloc)
    if of_host and of_host[1] != region:
        return Reply(301, "PermanentRedirect", headers={"x-amz-bucket-region": region})
    if signed_for != region:
        code = "AuthorizationQueryParametersError" if is_link else "AuthorizationHeaderMalformed"
        body = f"<Error><Code>{code}</Code><Region>{region}</Region></Error>"
        return Reply(400, body=body.encode())
    if is_link and query.pop("X-Amz-Signature") != _signature(address, query):
        return Reply(403, "SignatureDoesNotMatch")
    return None


def _signature(address, query):
    """Signature version 4 of a link with no header but the host, worked out without botocore."""
    pairs = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query.items()))
    request = f"GET\n{address.path}\n{pairs}\nhost:{address.netloc}\n\nhost\nUNSIGNED-PAYLOAD"
    scope = query["X-Amz-Credential"].partition("/")[2]
    digest = hashlib.sha256(request.encode()).hexdigest()
    key = f"AWS4{ENVIRONMENT['AWS_SECRET_ACCESS_KEY']}".encode()
    for text in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{query['X-Amz-Date']}\n{scope}\n{digest}"):
        key = hmac.digest(key, text.encode(), "sha256")
    return key.hex()
