"""Turning whatever a task's `evaluate` returns into metrics that can be stored and exported."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any


def as_metrics(measured: Mapping[Any, Any]) -> dict[str, float]:
    """Keep the entries that are one real number. Text, vectors and the like are left out."""
    metrics = {}
    for name, value in measured.items():
        # Each library refuses with an error of its own.
        with suppress(TypeError, ValueError, RuntimeError, OverflowError):
            number = value.item() if hasattr(value, "item") else value
            if not isinstance(number, str | bytes | bytearray):
                metrics[as_text(name)] = float(number)
    return metrics


def as_text(name: object) -> str:
    """Escape what UTF-8 cannot hold, as in a name that comes from a Latin-1 folder."""
    raw = name if isinstance(name, bytes) else str(name).encode(errors="backslashreplace")
    return raw.decode(errors="backslashreplace")
