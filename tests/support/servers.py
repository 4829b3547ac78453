"""S3 servers as subprocesses on loopback."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException

import boto3
from botocore.exceptions import ClientError

BUCKET = "s3store-test"
REGION = "us-east-1"
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "s3store-test-key",
    "AWS_SECRET_ACCESS_KEY": "s3store-test-secret",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_PROXY": "127.0.0.1,localhost",
    "no_proxy": "127.0.0.1,localhost",
}
NO_TELEMETRY = {
    "ANONYMIZED_TELEMETRY": "false",
    "BURR_TELEMETRY_ENABLED": "False",
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}
CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


def isolate(keep=()):
    """Replace the user's AWS and s3store settings with dummies. Call it before a server starts."""
    kept = {name: os.environ[name] for name in keep if name in os.environ}
    for name in list(os.environ):
        if name.startswith(("AWS_", "S3STORE_")) and not name.startswith("S3STORE_TEST_"):
            del os.environ[name]
    os.environ.update(ENVIRONMENT | kept)


def boto_client(endpoint, **options):
    """A plain boto3 client, for looking at a bucket from outside."""
    return boto3.Session().client("s3", endpoint_url=endpoint, region_name=REGION, **options)


def create_bucket(endpoint, name=BUCKET):
    with closing(boto_client(endpoint)) as client:
        try:
            client.create_bucket(Bucket=name)
        except ClientError as error:
            code = error.response["Error"]["Code"]
            if code not in ("BucketAlreadyOwnedByYou", "BucketAlreadyExists"):
                raise


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def minio_server(data=None):
    """The endpoint of a MinIO, from PATH, that holds `BUCKET`. It is fresh, or keeps `data`."""
    port = free_port()
    environment = {
        "MINIO_ROOT_USER": ENVIRONMENT["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": ENVIRONMENT["AWS_SECRET_ACCESS_KEY"],
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        # MinIO sizes this by memory, and answers 503 to the rest.
        "MINIO_API_REQUESTS_MAX": "1000",
    }
    with tempfile.TemporaryDirectory(prefix="s3store-minio-") as folder:
        command = [
            "minio",
            "server",
            str(data or f"{folder}/data"),
            "--certs-dir",
            f"{folder}/certs",
        ]
        command += ["--address", f"127.0.0.1:{port}", "--quiet"]
        with _serving(command, environment, port, "/minio/health/cluster") as endpoint:
            yield endpoint


@contextmanager
def moto_server():
    """The endpoint of a fresh moto that holds `BUCKET`. Its conditions don't hold under a race."""
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with _serving(command, {}, port, "/") as endpoint:
        yield endpoint


@contextmanager
def _serving(command, environment, port, health):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("MINIO_")}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, env=inherited | environment, stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while not _answers(port, health):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command} did not start:\n{log.read().decode()}")
                time.sleep(0.05)
            endpoint = f"http://127.0.0.1:{port}"
            create_bucket(endpoint)
            yield endpoint
        finally:
            server.kill()


def _answers(port, path):
    with suppress(OSError, HTTPException), closing(HTTPConnection("127.0.0.1", port, 30)) as http:
        http.request("GET", path)
        return http.getresponse().status == 200
    return False
