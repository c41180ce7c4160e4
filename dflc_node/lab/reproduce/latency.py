"""DFL-C's experiments on time, with real processes on the synthetic task."""

import os
import shutil
from functools import partial
from itertools import product
from pathlib import Path

from dflc_node.display.tables import Row
from dflc_node.lab.bench import measure as bench
from dflc_node.lab.reproduce.experiment import Cell, Chart, Experiment, Scale

PAYLOADS = {"LeNet-5": 0.25, "ResNet-18": 44.7, "ResNet-50": 94.1}  # megabytes, with ten classes
_VARIANTS = {
    "T-ACS: direct, trust": ("broadcast=direct", "ordering=trust"),
    "direct, fifo": ("broadcast=direct", "ordering=fifo"),
    "coded, trust": ("broadcast=coded", "ordering=trust"),
    "baseline: coded, fifo": ("broadcast=coded", "ordering=fifo"),
}
_IN_MEMORY = Path("/dev/shm")


def t_acs(scale: Scale) -> Experiment:
    """Every node waits for every update, so that all variants do the same work."""
    most = scale.pick((7, 4, 4), *[(13, 13, 13)] * 2)
    cells = [
        Cell(
            {"payload": f"{name}, {size} MB", "nodes": nodes, "variant": variant},
            partial(
                _timed, nodes, size, (*settings, "grace.floor=600"), *_rounds(scale, nodes, size)
            ),
        )
        for (name, size), limit in zip(PAYLOADS.items(), most, strict=True)
        for nodes, (variant, settings) in product(range(4, limit + 1, 3), _VARIANTS.items())
    ]
    return Experiment(cells, Chart("nodes", ("seconds",), "variant", ("payload",)), alone=True)


def waiting(scale: Scale) -> Experiment:
    """Training takes from T to (1 + spread) T, with T = 1 s."""
    percents = scale.pick((10, 50), *[range(10, 51, 10)] * 2)
    cells = [
        Cell(
            {"spread_percent": percent, "policy": policy},
            partial(
                _timed,
                scale.pick(4, 7, 7),
                PAYLOADS["LeNet-5"],
                ("site.seconds=1", f"site.spread={percent / 100}", f"waiting={policy}"),
                *scale.pick((1, 2), (2, 10), (3, 100)),
            ),
        )
        for percent, policy in product(percents, ("adaptive", "synchronized", "none"))
    ]
    chart = Chart("spread_percent", ("idle", "consensus", "seconds", "included"), "policy")
    return Experiment(cells, chart, alone=True)


def _rounds(scale: Scale, nodes: int, megabytes: float) -> tuple[int, int]:
    """To warm up, and to time. The standard scale times fewer of the rounds that take long."""
    if megabytes < 1:
        return 3, scale.pick(10, 20, 30)
    affordable = min(max(int(5000 / (nodes**2 * megabytes)), 1), 5)
    return 1, scale.pick(1, affordable, 30)


def _fits_in_memory(nodes: int, megabytes: float) -> bool:
    """Generously, for the processes and the homes, with coded broadcast."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    room = min(0.8 * memory, shutil.disk_usage(_IN_MEMORY).free)
    return nodes * megabytes * 1e6 * (10 + 1.5 * nodes) < room


def _timed(
    nodes: int, megabytes: float, settings: tuple[str, ...], warm_up: int, rounds: int
) -> list[Row]:
    """A node is in consensus from its proposal to the decision, and idle unless it computes."""
    folder = _IN_MEMORY if _fits_in_memory(nodes, megabytes) else None
    found = bench.measure(nodes, megabytes, settings, rounds=rounds, warm_up=warm_up, folder=folder)
    return [
        {
            "seconds": found.seconds,
            "consensus": found.phases["consensus"],
            "idle": found.seconds - found.phases["train"] - found.phases["aggregate"],
            "included": found.included,
            "peak_bytes": found.memory,
            "homes": "tmpfs" if folder else "disk",
        }
    ]
