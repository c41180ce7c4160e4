"""The tests of the default rule. Each gives 1 to a node that is within the honest range.

That range is read off the others: of any `f` + 1 nodes, one is honest.
"""

from math import fsum

import numpy as np

from dflc_node.aggregation.exact import Floats, ordered_sums, row_sums


def spatial(cosine: Floats, f: int, slack: float) -> Floats:
    """Below 1 for a node that pulls against the rest, or stands apart from a majority."""
    count = len(cosine)
    means = row_sums(cosine) / count
    centred = cosine - means[:, None] - means + fsum(means) / count
    energy = row_sums(centred * centred)
    usual = max(top(energy, min(2 * f, count // 2)), count / max(count - 1, 1))

    distance = 1.0 - np.sort(cosine, axis=1)[:, f]
    reach = max(1.5 * top(distance, f), 0.3)  # so that no tight clique can shut the rest out
    return np.minimum(within(slack * usual, energy), within(reach, distance))


def faint(cosine: Floats, f: int) -> Floats:
    """Below 1 for a node outside a majority that agrees, if only faintly, through much noise."""
    accord = np.sort(cosine, axis=1)[:, f]
    common = -top(-accord, f)
    return within(max(0.8 * common, 0.2) if common > 0.1 else 2.0, common - accord)


def sudden(cosine: Floats, f: int) -> Floats:
    """On one round's cosines, for a node that earns trust and spends it in bursts."""
    against = -np.sort(cosine, axis=1)[:, f]
    return within(max(0.2, 2.5 * top(against, f)), against)


def shared(profiles: Floats, f: int, allowed: float) -> Floats:
    """Below 1 for a node that teaches the model to read inputs which the others leave alone.

    Honest sites that differ pull against each other, on the same weights. Nobody pulls against a
    backdoor, since nobody else has its trigger.
    """
    shapes = ratio(profiles, np.sqrt(ordered_sums(profiles * profiles))[:, None])
    beyond = np.maximum(shapes - 2.0 * np.sort(shapes, axis=0)[-1 - f], 0.0)
    solitary = ordered_sums(beyond * beyond)
    return within(max(allowed, 3.0 * top(solitary, f)), solitary)


def fresh(habit: Floats, f: int) -> Floats:
    """Below 1 for a node that strays the same way each round, while the others only jitter."""
    return within(max(0.15, 2.0 * top(habit, f)), habit)


def top(values: Floats, ignoring: int) -> float:
    """The largest value, once that many larger ones are ignored."""
    return float(np.sort(values)[-1 - ignoring]) + 0.0  # sorts differ in where they put -0.0


def within(limit: float, values: Floats) -> Floats:
    """The factor, at most 1, that brings each value within the limit."""
    return np.divide(limit, values, out=np.ones(len(values)), where=values > limit)


def ratio(values: Floats, norms: Floats) -> Floats:
    """0 for a norm of 0."""
    return np.divide(values, norms, out=np.zeros(values.shape), where=norms > 0)
