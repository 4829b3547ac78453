import pytest

import s3store


def test_every_form_has_the_same_schemas():
    tools = s3store.ArtifactTools("c1", artifact_store="memory://")
    plain = tools.specs()
    assert [spec["name"] for spec in plain] == tools.names()
    assert [[*spec["parameters"]["properties"]] for spec in plain] == [
        ["name", "content", "path", "content_type"],
        ["name", "to_path"],
        [],
    ]
    assert tools.specs("OpenAI") == [{"type": "function", "function": spec} for spec in plain]
    schemas = [spec["parameters"] for spec in plain]
    assert [spec["parameters"] for spec in tools.specs("openai-responses")] == schemas
    assert [spec["input_schema"] for spec in tools.specs("anthropic")] == schemas
    with pytest.raises(s3store.InvalidValueError, match="anthropic"):
        tools.specs("other")
