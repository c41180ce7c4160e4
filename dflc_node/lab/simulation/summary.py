"""Showing a sweep: its progress, and then the means over the seeds."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from dflc_node.lab.outputs import claim
from dflc_node.lab.progress import tracked
from dflc_node.lab.simulation import sweep
from dflc_node.lab.simulation.trial import Trial
from dflc_node.lab.tables import Row, print_table, write_csv

_UNSHOWN = ("seed", "round", "model", "distance", "attackers_weight", "least_honest_trust")


def watch(trials: Sequence[Trial], jobs: int, out: Path | None) -> None:
    """What has finished is written even if the sweep is stopped."""
    if out:
        claim(out, ",".join(sweep.AXES).encode(), "from a sweep")
    runs: list[list[Row]] = []
    try:
        runs.extend(tracked(sweep.compared(trials, jobs), "Simulating", len(trials)))
    finally:
        if out and runs:
            write_csv(out, (row for rows in runs for row in rows))
    _print_means([rows[-1] for rows in runs])


def _print_means(rows: Sequence[Row]) -> None:
    names = [name for name in {name: None for row in rows for name in row} if name not in _UNSHOWN]
    varied = {name for name in sweep.AXES if len({row[name] for row in rows}) > 1}
    axes = [name for name in names if name in varied | {"rule", "attack"}]
    figures = [name for name in names if name not in sweep.AXES]
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(str(row[name]) for name in axes)].append(row)
    table = (
        (*key, *(f"{fmean(run[n] for run in runs):.4f}" if n in runs[0] else "" for n in figures))
        for key, runs in groups.items()
    )
    print_table((*axes, *figures), table)
