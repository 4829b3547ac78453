"""Telling whether blocking code has been called on an event loop."""

import asyncio


def running_loop() -> asyncio.AbstractEventLoop | None:
    """The event loop that is running on this thread, if any."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
