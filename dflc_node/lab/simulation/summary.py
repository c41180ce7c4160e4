"""Showing a sweep: its progress, and then the means over the seeds."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean

from dflc_node.display.outputs import claim
from dflc_node.display.progress import tracked
from dflc_node.display.tables import Row, print_table, write_csv
from dflc_node.errors import DflcError
from dflc_node.lab.simulation import sweep
from dflc_node.lab.simulation.trial import Trial

_UNSHOWN = ("seed", "round", "model", "distance", "attackers_weight", "least_honest_trust")
_OUTCOME = ("rounds_moved", "failed_updates", "first_failure")  # told in words instead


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
    last = [rows[-1] for rows in runs]
    _print_means([{n: value for n, value in row.items() if n not in _OUTCOME} for row in last])
    for remark in remarks(last):
        print(remark)


def remarks(rows: Sequence[Row]) -> Iterator[str]:
    """What went wrong, given each run's last row. It raises if no run trained anything."""
    if failed := [row for row in rows if row["failed_updates"]]:
        yield (
            f"In {len(failed)} of {len(rows)} runs, {sum(row['failed_updates'] for row in failed)} "
            f"updates failed and were sent empty. The first: {failed[0]['first_failure']}"
        )
    still = sum(not row["rounds_moved"] for row in rows)
    if still == len(rows):
        raise DflcError(
            "no run trained anything: too many updates failed or were empty for the model to move; "
            "check the task's data and learning rate"
        )
    if still:
        yield f"In {still} of {len(rows)} runs, the model never moved."


def _print_means(rows: Sequence[Row]) -> None:
    names = [name for name in {name: None for row in rows for name in row} if name not in _UNSHOWN]
    varied = {name for name in sweep.AXES if len({row[name] for row in rows}) > 1}
    axes = [name for name in names if name in varied | {"rule", "attack"}]
    figures = [name for name in names if name not in sweep.AXES]
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(str(row[name]) for name in axes)].append(row)
    table = ((*key, *(_mean_of(n, runs) for n in figures)) for key, runs in groups.items())
    print_table((*axes, *figures), table)


def _mean_of(name: str, runs: Sequence[Row]) -> str:
    if not (values := [run[name] for run in runs if name in run]):
        return ""
    found = mean(values)  # exact, whereas the sum in `fmean` can overflow
    return f"{found:.4f}" if abs(found) < 1e9 else f"{found:.4g}"
