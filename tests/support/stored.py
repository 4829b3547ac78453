"""Looking at, and damaging, what an archive has stored."""

import time
from unittest.mock import patch


def earlier(archive, hours):
    """Within this block, the archive dates its writes that long ago."""
    return patch.object(archive._engine.client, "now", lambda: time.time() - hours * 3600)


def keys(archive, prefix=""):
    """The keys under `prefix`, once the deletes that no write waits for are done."""
    archive.close()
    return [entry.key for entry in archive._engine.client.objects(prefix)]


def zero(archive, key):
    client = archive._engine.client
    client.put(key, bytes(len(client.read(key, 0, 1 << 30))))


def lose(archive, key):
    assert archive._engine.client.delete([key]) == {}
