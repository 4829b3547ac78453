"""Rules for the test proxy that imitate what servers are documented or reported to do."""

from tests.support.proxy import Reply

CONDITIONS = ("if-match", "if-none-match")


def object_lock(request):
    """Amazon S3 under a default retention: each PUT, of a part too, must carry a checksum."""
    sums = {"content-md5", "x-amz-checksum-crc32", "x-amz-trailer"}
    if request.method == "PUT" and not sums & {*request.headers}:
        return Reply(400, "InvalidRequest")
    return None


def only_md5(request):
    """A gateway from before the newer checksums: it knows none, and needs MD5 on a delete."""
    if any(name.startswith(("x-amz-checksum", "x-amz-sdk-checksum")) for name in request.headers):
        return Reply(501, "NotImplemented")
    if request.query.startswith("delete") and "content-md5" not in request.headers:
        return Reply(400, "MissingContentMD5")
    return None


def etags(*, quoted, otherwise):
    """A server that takes an ETag only with quotes, or only without, or if None in neither way.

    To any other it answers 400, as R2 and RustFS have, or 412, as Ceph and DigitalOcean do. With
    "ignore" it drops the condition.
    """

    def rule(request):
        for name in CONDITIONS:
            value = request.headers.get(name, "*")
            if value != "*" and value.startswith('"') != quoted:
                if otherwise != "ignore":
                    return Reply(otherwise, "InvalidArgument" if otherwise == 400 else "")
                del request.headers[name]
        return None

    return rule


def refusing_every_condition(request):
    """A server that answers 412 to each conditional write, whether or not the condition holds."""
    return Reply(412) if request.is_write and {*CONDITIONS} & {*request.headers} else None


def demanding_encryption(kind):
    """A bucket policy that denies `s3:PutObject` without this encryption header.

    Only the request that starts an object may have the header: on a part it is an error.
    """

    def rule(request):
        asked = request.headers.get("x-amz-server-side-encryption")
        whole = request.method == "PUT" and not request.query
        if whole or (request.method == "POST" and request.query.startswith("uploads")):
            return None if asked == kind else Reply(403, "AccessDenied")
        return Reply(400, "InvalidArgument") if asked else None

    return rule


def requester_pays(request):
    """Each request must agree to pay. A browser sends no header, so a link says it in its query."""
    in_header = request.headers.get("x-amz-request-payer") == "requester"
    in_query = "x-amz-request-payer=requester" in request.query.split("&")
    return None if in_header or in_query else Reply(403, "AccessDenied")
