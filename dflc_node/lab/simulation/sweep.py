"""Many trials, on all cores, into one CSV."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import nan, prod
from typing import Any

from dflc_node.display.tables import Row
from dflc_node.errors import UsageError
from dflc_node.lab.parallel import in_parallel
from dflc_node.lab.simulation.run import run
from dflc_node.lab.simulation.trial import Trial
from dflc_node.tasks.measuring import higher_is_better

AXES = ("nodes", "partition", "missing", "attack", "rule", "seed")
MAX_TRIALS = 100_000

RunAll = Callable[[Sequence[Trial]], Iterator[list[Row]]]  # gives each trial's rows, in order


def grid(common: Trial, axes: Mapping[str, Sequence[Any]]) -> list[Trial]:
    """Every combination, each checked before any is run."""
    if (count := prod(map(len, axes.values()))) > MAX_TRIALS:
        raise UsageError(f"that makes {count:,} runs, and the limit is {MAX_TRIALS:,}; split it up")
    choices = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    trials = [replace(common, **chosen) for chosen in choices]
    for trial in trials:
        trial.check()
    return trials


def _results(run_all: RunAll, trials: Sequence[Trial]) -> Iterator[list[Row]]:
    """Each trial's rows, in order. Oracles that are the same run are run once."""
    keys = [trial.as_run() for trial in trials]
    unique = list(dict.fromkeys(keys))
    done: dict[Trial, list[Row]] = {}
    finished = zip(unique, run_all(unique), strict=True)
    for trial, key in zip(trials, keys, strict=True):
        if key not in done:
            done[key] = next(finished)[1]
        yield [{axis: getattr(trial, axis) for axis in AXES} | row for row in done[key]]


def compared(trials: Sequence[Trial], jobs: int = 0) -> Iterator[list[Row]]:
    """The rows of `compared_by`, from this machine's cores."""
    return compared_by(partial(in_parallel, run, jobs=jobs), trials)


def compared_by(run_all: RunAll, trials: Sequence[Trial]) -> Iterator[list[Row]]:
    """With `lost`: by how much the task's first metric is worse than the oracle's."""
    pairs = _results(run_all, [each for trial in trials for each in (trial.oracle(), trial)])
    for ideal in pairs:
        rows = next(pairs)
        for row, best in zip(rows, ideal, strict=True):
            name = list(best)[len(AXES) + 1]
            found = row.get(name, nan)  # a task need not report the same metrics for every model
            row["lost"] = best[name] - found if higher_is_better(name) else found - best[name]
        yield rows
