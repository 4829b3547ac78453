"""What the tests of this folder share."""

from datetime import UTC, datetime

from google.adk.agents import LlmAgent
from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.input_validation_error import InputValidationError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event, EventActions
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.genai import types
from google.genai.types import Content, Part

from s3store.integrations.adk import AdkArtifactService, AdkSessionService

ANN = {"app_name": "shop", "user_id": "ann@example.com"}
HERE = ANN | {"session_id": "s"}


class Noter(BaseLlm):
    """Passes each prompt to the tool `note`, and then says so."""

    model: str = "fake"

    async def generate_content_async(self, llm_request, stream=False):
        text = llm_request.contents[-1].parts[0].text
        call = Part.from_function_call(name="note", args={"text": text})
        yield LlmResponse(
            content=Content(role="model", parts=[call if text else Part(text="noted")]),
            finish_reason=types.FinishReason.STOP,
            usage_metadata=types.GenerateContentResponseUsageMetadata(total_token_count=1),
        )


async def note(text: str, tool_context) -> dict:
    """Keep a note."""
    for key in ("notes", "user:notes", "app:notes", "temp:notes"):
        tool_context.state[key] = tool_context.state.get(key, 0) + 1
    return {"version": await tool_context.save_artifact("my notes.txt", Part(text=text))}


def runner_on(archive):
    return Runner(
        app_name="shop",
        agent=LlmAgent(name="clerk", model=Noter(), tools=[note]),
        session_service=AdkSessionService(archive),
        artifact_service=AdkArtifactService(archive),
        auto_create_session=True,
    )


async def say(runner, text):
    message = Content(role="user", parts=[Part(text=text)])
    events = runner.run_async(user_id=ANN["user_id"], session_id="s", new_message=message)
    return [event async for event in events]


def event(text="hi", **delta):
    content = Content(role="user", parts=[Part(text=text)])
    return Event(author="user", content=content, actions=EventActions(state_delta=delta))


def texts(session):
    return [event.content.parts[0].text for event in session.events]


async def outcome(call):
    try:
        return await call
    except (
        StaleSessionError,
        AlreadyExistsError,
        SessionNotFoundError,
        InputValidationError,
    ) as error:
        return type(error)


VALUES = [
    None,
    0,
    "é\x00",
    [1, {"a": None}],
    (1, 2),
    b"\xff",
    2**70,
    datetime(2026, 1, 2, tzinfo=UTC),
]
PARTS = [
    Part(text=""),
    Part(text="é\r\n\x00", thought=True, thought_signature=b"\xff\x00"),
    Part.from_bytes(data=b"\x00\xff", mime_type="image/png"),
    Part.from_bytes(data=b"", mime_type="text/plain"),
    Part.from_bytes(data=b"", mime_type="application/octet-stream"),
    Part.from_bytes(data=b"QUJD", mime_type="tëxt\nplain"),
    Part(inline_data=types.Blob(data=b"x", display_name="X"), text="both"),
    Part(inline_data=types.Blob(data=b"x", mime_type="a/b", display_name="X"), text="both"),
    Part(inline_data=types.Blob(mime_type="image/png")),
    Part.from_uri(file_uri="gs://bucket/a", mime_type="video/mp4"),
    Part.from_function_response(name="f", response={"none": None, "bytes": b"\xfe"}),
    Part(executable_code=types.ExecutableCode(code="1", language=types.Language.PYTHON)),
    Part(),
]
