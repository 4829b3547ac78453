import pytest


@pytest.fixture(params=["folder", "minio"])
def lossy_options(request, tmp_path):
    """A folder, or MinIO behind a wire that drops replies and answers some 503 and 409."""
    if request.param == "folder":
        yield {"url": str(tmp_path / "archive")}
        return
    wire = request.getfixturevalue("minio_wire")
    wire.set(drop=0.1, errors={503: 0.03, 409: 0.03})
    yield wire.options
    assert {0, 409, 503} & {request.status for request in wire.log}, "no fault was made"
