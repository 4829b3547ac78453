"""Lines of a transcript, as Claude Code writes them."""

from datetime import UTC, datetime
from uuid import uuid4

SESSION = "7f0c1c6e-3f57-4b0e-9d55-0d6f6a1b2c3d"


def turn(text, parent=None, **fields):
    """A prompt and its answer, which follow the line `parent`."""
    lines = []
    for role, content in ("user", text), ("assistant", [{"type": "text", "text": f"re: {text}"}]):
        parent = {
            "type": role,
            "uuid": str(uuid4()),
            "parentUuid": parent and parent["uuid"],
            "sessionId": SESSION,
            "timestamp": datetime.now(UTC).isoformat(),
            "message": {"role": role, "content": content},
        } | fields
        lines.append(parent)
    return lines


def prompts(lines):
    return [line["message"]["content"] for line in lines if line["type"] == "user"]
