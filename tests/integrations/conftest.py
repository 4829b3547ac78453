from uuid import uuid4

import pytest

import s3store


@pytest.fixture
def memory():
    """An empty archive, for a test that the kind of bucket makes no difference to."""
    return s3store.open(f"memory://{uuid4().hex}")
