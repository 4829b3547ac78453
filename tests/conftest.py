"""Archives on every kind of bucket. Each `*options` fixture is keywords for `s3store.open`.

S3STORE_TEST_ENDPOINT points the S3 fixtures at that server in place of moto and MinIO, with the
caller's AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY if they are set. S3STORE_TEST_NO_SKIPS=1
makes a skip a failure.
"""

import gc
import os
import shutil
from contextlib import nullcontext
from uuid import uuid4

import hypothesis
import pytest

import s3store
from tests.support import no_skips, servers, summary
from tests.support.postgres import new_database, postgres_server
from tests.support.proxy import Proxy

ENDPOINT = os.environ.get("S3STORE_TEST_ENDPOINT")

servers.isolate(keep=servers.CREDENTIALS if ENDPOINT else ())
os.environ.update(servers.NO_TELEMETRY)

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of `make test`, and run by `make test-slow`")
    config.pluginmanager.register(summary)
    if os.environ.get("S3STORE_TEST_NO_SKIPS") == "1":
        config.pluginmanager.register(no_skips)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Leave to `make test-slow` each test that needs a program that pip does not install.

    The frameworks' tests on moto go there too, since the quick ones have memory and a folder.
    """
    for item in items:
        params = item.callspec.params.values() if hasattr(item, "callspec") else ()
        needs = {*item.fixturenames, *(param for param in params if isinstance(param, str))}
        is_framework_on_moto = "moto" in needs and item.nodeid.startswith("tests/integrations/")
        if is_framework_on_moto or needs & {"minio", "postgres", "browser"}:
            item.add_marker("slow")


def pytest_collection_finish():
    """Spare every garbage collection a walk through all the frameworks that are imported."""
    gc.freeze()


def serve(server):
    if not ENDPOINT:
        return server()
    servers.create_bucket(ENDPOINT)
    return nullcontext(ENDPOINT)


def on_s3(endpoint):
    url = f"s3://{servers.BUCKET}/{uuid4().hex[:12]}"
    return {"url": url, "endpoint_url": endpoint, "region": servers.REGION}


def on(kind, request):
    if kind == "memory":
        return {"url": f"memory://{uuid4().hex}"}
    if kind == "folder":
        return {"url": str(request.getfixturevalue("tmp_path") / f"archive-{uuid4().hex[:8]}")}
    return on_s3(request.getfixturevalue(kind))


@pytest.fixture(scope="session")
def moto():
    """The endpoint of a moto server."""
    with serve(servers.moto_server) as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def minio():
    """The endpoint of a MinIO server."""
    if not ENDPOINT and not shutil.which("minio"):
        pytest.skip("needs `minio` on PATH (conda-forge has it as minio-server)")
    with serve(servers.minio_server) as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def postgres():
    """The connection string of a PostgreSQL server."""
    if not shutil.which("postgres"):
        pytest.skip("needs `postgres` on PATH (conda-forge has it as postgresql, with pgvector)")
    with postgres_server() as address:
        yield address


@pytest.fixture
def database(postgres):
    """An empty database on it, with a `url` for its owner and one for a `reader`."""
    pytest.importorskip("psycopg")
    return new_database(postgres)


@pytest.fixture(params=["memory", "folder", "moto", "minio"])
def options(request):
    """An empty archive. Opening it twice gives a second, cold client."""
    return on(request.param, request)


@pytest.fixture(params=["folder", "minio"])
def shared_options(request):
    """An empty archive that processes can race on."""
    return on(request.param, request)


@pytest.fixture
def minio_options(minio):
    return on_s3(minio)


@pytest.fixture
def s3_options(request):
    """An empty archive on MinIO if it is there, else on moto."""
    return on("minio" if shutil.which("minio") else "moto", request)


@pytest.fixture
def archive(options):
    with s3store.open(**options) as opened:
        yield opened


@pytest.fixture
def wire(s3_options):
    """A proxy in front of `s3_options`; `wire.options` goes through it."""
    with Proxy(s3_options["endpoint_url"], options=s3_options) as proxy:
        yield proxy


@pytest.fixture
def minio_wire(minio_options):
    """A proxy in front of `minio_options`, for races."""
    with Proxy(minio_options["endpoint_url"], options=minio_options) as proxy:
        yield proxy
