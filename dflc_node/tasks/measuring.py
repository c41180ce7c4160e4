"""Turning whatever a task's `evaluate` returns into metrics to store, or into a loss."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_LOSS = re.compile("loss|nll|entropy")
_ERROR = re.compile(r"err|perplexity|(?<![a-z])(ber|wer|cer|r?mse|mae|ppl)(?![a-z])")
_SCORE = re.compile(r"acc|auc|auroc|f1|dice|iou")
_LEAST_ERROR = 0.02  # added to a score's shortfall, or one more wrong answer could double it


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


def higher_is_better(name: str) -> bool:
    return bool(_SCORE.search(name.lower())) and not _LOSS.search(name.lower())


def as_loss(metrics: Mapping[str, float]) -> float | None:
    """The metric that best stands in for a loss, going by its name: a loss, an error, or a score.

    A loss of exactly 0 is passed over, since Flower clients that have none return that.
    """
    for kind in (_LOSS, _ERROR):
        for name, value in metrics.items():
            if value and kind.search(name.lower()):
                return value
    for name, value in metrics.items():
        if higher_is_better(name):
            return 1 + _LEAST_ERROR - (value / 100 if value > 1 else value)
    return None


def as_text(name: object) -> str:
    """Escape what UTF-8 cannot hold, as in a name that comes from a Latin-1 folder."""
    raw = name if isinstance(name, bytes) else str(name).encode(errors="backslashreplace")
    return raw.decode(errors="backslashreplace")
