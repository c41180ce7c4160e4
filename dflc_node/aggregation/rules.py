"""The rules by the names that the `aggregation` setting takes."""

from dflc_node.aggregation.classic import Mean, Median, MultiKrum, TrimmedMean
from dflc_node.aggregation.d2ts import D2TS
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
