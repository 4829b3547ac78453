from uuid import uuid4

import pytest


@pytest.fixture
def url():
    return f"memory://{uuid4().hex}"


@pytest.fixture(params=["plain", "delta", "transcript"])
def schema(request):
    from tests.integrations.langgraph.graphs import STATES  # It needs LangGraph.

    return STATES[request.param]
