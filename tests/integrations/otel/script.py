"""What the scripted models of all three frameworks do.

The prompt "call look:a fail:b" has the model call those tools at once, each with that word, and
then answer "done". "crash" fails the model, and "hang" never answers. Anything else is echoed.
Every agent has the tools `look`, `fail`, `refuse`, `approve`, `wait` and `helper`, a subagent.
"""

import asyncio
from typing import NamedTuple


class Turn(NamedTuple):
    """One answer of a model. `tokens` are the input, output, cached and reasoning tokens."""

    text: str
    calls: list[tuple[str, str]]
    tokens: tuple[int, int, int, int]


async def turn(prompt):
    """The answer to the prompt, or to tools' results if it is None."""
    await asyncio.sleep(0)
    if prompt == "crash":
        raise ConnectionError("the model is down")
    if prompt == "hang":
        await asyncio.Event().wait()
    tokens = (100 + len(prompt or ""), 7, 40, 3)
    if prompt and prompt.startswith("call "):
        return Turn("", [tuple(call.split(":", 1)) for call in prompt.split()[1:]], tokens)
    return Turn(f"re: {prompt}" if prompt else "done", [], tokens)


async def look(word: str) -> dict:
    """Look a word up."""
    await asyncio.sleep(0.002)
    return {"found": "x" * 300_000 if word == "everything" else word}


async def wait(word: str) -> str:
    """Never return."""
    await asyncio.Event().wait()
