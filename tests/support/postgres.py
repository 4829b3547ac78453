"""PostgreSQL as a subprocess on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from types import SimpleNamespace
from uuid import uuid4

from tests.support.servers import free_port


@contextmanager
def postgres_server():
    """The connection string of a fresh server, from PATH, that sorts text by its bytes."""
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    where = ["-h", "127.0.0.1", "-p", str(port := free_port())]
    with tempfile.TemporaryDirectory(prefix="s3store-postgres-") as folder:
        if user:
            shutil.chown(folder, user)
        run = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        initdb = ["initdb", "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale"]
        subprocess.run([*initdb, "--no-sync"], check=True, **run)
        command = [
            "postgres",
            "-D",
            "data",
            "-k",
            folder,
            "-F",
            "-c",
            "log_min_messages=fatal",
            *where,
        ]
        with subprocess.Popen(command, **run) as server:
            try:
                deadline = time.monotonic() + 120
                is_ready = ["pg_isready", "-U", "test", "-d", "postgres", "-q", *where]
                while subprocess.run(is_ready).returncode:
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"{command} did not start.")
                    time.sleep(0.05)
                yield f"host=127.0.0.1 port={port} user=test dbname=postgres"
            finally:
                server.send_signal(signal.SIGINT)


def new_database(server):
    """The `url` of a new database, and that of a `reader` who can neither write nor create."""
    import psycopg

    name = f"d{uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        connection.execute(f"CREATE ROLE {name} LOGIN IN ROLE pg_read_all_data")
        place = f"127.0.0.1:{connection.info.port}/{name}"
    return SimpleNamespace(
        url=f"postgresql://test@{place}", reader=f"postgresql://{name}:hunter2@{place}"
    )
