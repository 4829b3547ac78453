import pytest

import s3store


@pytest.fixture
def archive():
    """Translation does not depend on the bucket, so one is enough."""
    return s3store.open("memory://")
