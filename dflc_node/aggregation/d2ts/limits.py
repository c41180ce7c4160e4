"""Limits that are read off the nodes themselves: of any f + 1 of them, one is honest."""

import numpy as np

from dflc_node.aggregation.exact import Floats


def top(values: Floats, ignoring: int) -> float:
    """The largest value, once that many larger ones are ignored."""
    return float(np.sort(values)[-1 - ignoring]) + 0.0  # sorts differ in where they put -0.0


def bottom(values: Floats, ignoring: int) -> float:
    return 0.0 - top(-values, ignoring)


def median(values: Floats) -> float:
    """Of an even number, the upper one."""
    return top(values, (len(values) - 1) // 2)


def within(limit: float | Floats, values: Floats) -> Floats:
    """The factor, at most 1, that brings each value within the limit."""
    return np.divide(limit, values, out=np.ones(len(values)), where=values > limit)


def ramp(values: Floats, start: float, end: float) -> Floats:
    """1 up to `start`, falling in a line to 0 at `end`."""
    return ((end - values) / (end - start)).clip(0.0, 1.0)


def ratio(values: Floats, norms: Floats) -> Floats:
    """0 for a norm of 0."""
    return np.divide(values, norms, out=np.zeros(values.shape), where=norms > 0)
