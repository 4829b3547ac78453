"""What holds for every integration."""

import ast
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import s3store

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("package", ["integrations", "ui"])
def test_they_and_the_dashboard_import_only_what_is_exported_or_documented(package):
    page = (ROOT / "docs/integrations/your-own.md").read_text()
    allowed = {f"s3store.{package}", *re.findall(r"`(s3store\.[\w.]+)`", page)}
    allowed |= {f"s3store.{name}" for name in s3store.__all__}
    used = {
        f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
        for path in ROOT.glob(f"s3store/{package}/**/*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    ours = {name for name in used if name.startswith("s3store.")}
    assert "s3store.Archive" in ours
    assert not {name for name in ours if not any(f"{name}.".startswith(f"{a}.") for a in allowed)}


@pytest.mark.parametrize(
    ("module", "framework", "name", "arguments"),
    [
        ("adk", "google.adk", "AdkArtifactService", []),
        ("adk", "google.adk", "AdkSessionService", []),
        ("burr", "burr", "AsyncActionRecorder", []),
        ("burr", "burr", "AsyncBurrPersister", []),
        ("claude_agent", "claude_agent_sdk", "ClaudeSessionStore", []),
        ("deepagents", "deepagents", "DeepAgentsBackend", ["c1"]),
        ("harness_utils", "s3store", "HarnessStorage", []),
        ("langchain", "langchain", "OutputMiddleware", []),
        ("langgraph", "langgraph", "LangGraphSaver", []),
        ("langgraph", "langgraph", "LangGraphStore", []),
        ("openai_agents", "agents", "OpenAISession", ["session"]),
        ("otel", "opentelemetry.sdk", "SpanRecorder", []),
        ("pydantic_ai", "pydantic_ai", "PydanticConversationStore", []),
        ("strands", "strands", "StrandsSessionManager", ["session"]),
        ("strands", "strands", "StrandsStorage", []),
    ],
)
def test_they_accept_the_async_twin(module, framework, name, arguments):
    pytest.importorskip(framework)
    make = getattr(importlib.import_module(f"s3store.integrations.{module}"), name)
    archive = s3store.open("memory://")
    assert make(archive.aio, *arguments).archive is archive


def error_of(code):
    done = subprocess.run([sys.executable, "-c", f"import sys; {code}"], capture_output=True)
    return done.stderr.decode().strip().rpartition("\n")[2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extra", "framework", "name"),
    [
        ("adk", "google", "AdkSessionService"),
        ("burr", "burr", "BurrPersister"),
        ("claude-agent", "claude_agent_sdk", "ClaudeSessionStore"),
        ("deepagents", "deepagents", "DeepAgentsBackend"),
        ("harness-utils", "harnessutils", "conversation_manager"),
        ("langchain", "langchain", "OutputMiddleware"),
        ("langgraph", "langchain_core", "LangGraphSaver"),
        ("openai-agents", "agents", "OpenAISession"),
        ("otel", "opentelemetry", "SpanRecorder"),
        ("portia", "portia", "attach"),
        ("pydantic-ai", "pydantic_ai", "PydanticConversationStore"),
        ("strands", "strands", "StrandsSessionManager"),
    ],
)
def test_a_missing_framework_gives_the_install_command(extra, framework, name):
    module = f"s3store.integrations.{extra.replace('-', '_')}"
    error = error_of(f"sys.modules[{framework!r}] = None; from {module} import {name}")
    assert "MissingExtraError" in error and error.endswith(f'pip install ".[{extra}]"')


def test_harness_utils_on_python_3_11_says_that_the_extra_is_not_enough():
    code = "import s3store.integrations.harness_utils as h; sys.version_info = (3, 11, 0)"
    assert "needs Python 3.12" in error_of(f"{code}; h.conversation_manager")


def test_what_needs_no_framework_imports_without_it():
    code = "sys.modules.update(portia=None, harnessutils=None)"
    code += "; from s3store.integrations.harness_utils import HarnessStorage"
    assert error_of(f"{code}; import s3store.integrations.portia.records") == ""
