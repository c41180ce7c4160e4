"""The metrics that sites publish, and the best model by them."""

from collections.abc import Mapping, Sequence
from statistics import median_high, median_low

from dflc_node.ledger.settings import Agreed
from dflc_node.ledger.state import Best, Shared, State

Figures = Sequence[float | None]  # a site's, in the order of the setting `share`


def gathered(
    settings: Agreed, sent: Mapping[int, Figures], nodes: int, faulty: int
) -> tuple[Shared, ...]:
    """Where liars are under half, they cannot move the median outside the honest values."""
    found = []
    for place, name in enumerate(settings.share or ()):
        sites = tuple(sent[node][place] if sent.get(node) else None for node in range(nodes))
        if values := [value for value in sites if value is not None]:
            # Halved first, so that the sum cannot overflow. Tiny values were sent as 0.
            median = median_low(values) / 2 + median_high(values) / 2 + 0.0
            found.append(Shared(name, median if len(values) > 2 * faulty else None, sites))
    return tuple(found)


def best_after(settings: Agreed, parent: State, shared: Sequence[Shared]) -> Best | None:
    """`shared` is of the parent's model. Among equals, the earliest stays the best."""
    if settings.best:
        name, _, direction = settings.best.rpartition(":")
        sign, before = 1 if direction == "max" else -1, parent.best
        for value in (each.median for each in shared if each.name == name and parent.round):
            if value is not None and (before is None or sign * value > sign * before.value):
                return Best(parent.round, parent.model, value)
    return parent.best


def out_of_patience(settings: Agreed, parent: State, best: Best | None) -> bool:
    return bool(settings.patience and best and parent.round - best.round >= settings.patience)
