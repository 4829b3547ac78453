from uuid import uuid4

import pytest


@pytest.fixture
def options():
    """One bucket is enough: the journal's own tests cover the others."""
    return {"url": f"memory://{uuid4().hex}"}


@pytest.fixture
def files(archive):
    return archive.workspaces.open("c")
