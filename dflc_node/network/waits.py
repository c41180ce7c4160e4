"""Waiting for a bounded time. Not with `asyncio.wait_for`, which can swallow a cancellation."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic

POLL = 0.01  # seconds


async def at_most(seconds: float | None, awaited: Awaitable[object]) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await awaited


async def until(condition: Callable[[], bool], seconds: float) -> None:
    """For something rare, which no single event announces."""
    deadline = monotonic() + seconds
    while not condition():
        if monotonic() >= deadline:
            return
        await asyncio.sleep(POLL)
