"""PostgreSQL as a subprocess on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager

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
                while subprocess.run(["pg_isready", "-U", "test", "-q", *where]).returncode:
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"{command} did not start.")
                    time.sleep(0.05)
                yield f"host=127.0.0.1 port={port} user=test dbname=postgres"
            finally:
                server.send_signal(signal.SIGINT)
