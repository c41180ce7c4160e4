"""The rules by the names that the `aggregation` setting takes."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from dflc_node.aggregation.classic import Mean, Median, MultiKrum, TrimmedMean
from dflc_node.aggregation.d2ts.rule import D2TS
from dflc_node.aggregation.paper import PaperD2TS
from dflc_node.aggregation.rule import Rule

RULES: dict[str, type[Rule]] = {
    "d2ts": D2TS,
    "d2ts-paper": PaperD2TS,
    "mean": Mean,
    "multi-krum": MultiKrum,
    "median": Median,
    "trimmed-mean": TrimmedMean,
}


def build_rule(
    name: str, nodes: int, faulty: int, settings: Mapping[str, Any], sizes: Sequence[float] = ()
) -> Rule:
    """`settings` are all of `trust.*`, of which a rule takes those that it has fields for."""
    own = {f.name: settings[f.name] for f in fields(RULES[name]) if f.name in settings}
    return RULES[name](nodes, faulty, **own, sizes=tuple(sizes))
