"""The experiments' names. It imports nothing heavy, since `--help` lists them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dflc_node.errors import UsageError


class Entry(NamedTuple):
    paper: str
    module: str  # which has a function of the experiment's name
    title: str


ENTRIES = {
    "table-1": Entry("fusion", "fusion", "Bit errors of the rules and the network, at m = 4"),
    "table-2": Entry("fusion", "fusion", "Bit errors of the rules and the network, at m = 10"),
    "figure-2": Entry("fusion", "fusion", "Accuracy by the share of liars"),
    "figure-3": Entry("fusion", "fusion", "Accuracy by prior, count of liars and P_mal"),
    "figure-4": Entry("fusion", "fusion", "Accuracy on the global set, by its size"),
    "figure-5": Entry("fusion", "fusion", "Accuracy on the global set, by samples a class"),
    "global-set": Entry("fusion", "fusion", "One network for all 76 configurations"),
    "timings": Entry("fusion", "fusion", "Training and inference time on the global set"),
    "attacks": Entry("dfl-c", "learning", "Under equivocation, label flipping and BadNets"),
    "non-iid": Entry("dfl-c", "learning", "IID against non-IID data"),
    "incremental": Entry("dfl-c", "learning", "With data that grows in each round"),
    "sensitivity": Entry("dfl-c", "learning", "Sensitivity to alpha, kappa and W"),
    "t-acs": Entry("dfl-c", "latency", "T-ACS against baseline ACS"),
    "waiting": Entry("dfl-c", "latency", "Idle time under each waiting policy"),
}


def chosen(names: Iterable[str]) -> list[str]:
    found: list[str] = []
    for name in (part.strip().lower() for text in names for part in text.split(",")):
        if not (meant := [n for n, entry in ENTRIES.items() if name in (n, entry.paper, "all")]):
            raise UsageError(
                f"there is no experiment {name!r}; choose all, fusion, dfl-c, {', '.join(ENTRIES)}"
            )
        found += meant
    return list(dict.fromkeys(found))


def describe() -> Iterator[str]:
    return (f"{name:13}{entry.paper:8}{entry.title}" for name, entry in ENTRIES.items())
