"""Many trials, on all cores, into one CSV."""

import csv
import multiprocessing
import signal
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from dflc_node.errors import UsageError
from dflc_node.lab.simulation.run import Row, run
from dflc_node.lab.simulation.trial import Trial
from dflc_node.node.machine import cores
from fusion_models.writing import inert

AXES = ("nodes", "partition", "missing", "attack", "rule", "seed")
MAX_TRIALS = 100_000
_HEAD = ",".join(AXES).encode()
_HIGHER_IS_BETTER = ("acc", "auc", "f1")


def grid(common: Trial, axes: Mapping[str, Sequence[Any]]) -> list[Trial]:
    """Every combination, each checked before any is run."""
    if (count := prod(map(len, axes.values()))) > MAX_TRIALS:
        raise UsageError(f"that makes {count:,} runs, and the limit is {MAX_TRIALS:,}; split it up")
    choices = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    trials = [replace(common, **chosen) for chosen in choices]
    for trial in trials:
        trial.check()
    return trials


def results(trials: Sequence[Trial], jobs: int = 0) -> Iterator[list[Row]]:
    """Each trial's rows, in order. Oracles that are the same run are run once."""
    keys = [trial.as_run() for trial in trials]
    unique = list(dict.fromkeys(keys))
    done: dict[Trial, list[Row]] = {}
    finished = zip(unique, _map(unique, min(jobs or cores(), len(unique))), strict=True)
    for trial, key in zip(trials, keys, strict=True):
        if key not in done:
            done[key] = next(finished)[1]
        yield [{axis: getattr(trial, axis) for axis in AXES} | row for row in done[key]]


def compared(trials: Sequence[Trial], jobs: int = 0) -> Iterator[list[Row]]:
    """With `lost`: by how much the task's first metric is worse than the oracle's."""
    pairs = results([each for trial in trials for each in (trial.oracle(), trial)], jobs)
    for ideal in pairs:
        rows = next(pairs)
        for row, best in zip(rows, ideal, strict=True):
            name = list(best)[len(AXES) + 1]
            higher = any(word in name.lower() for word in _HIGHER_IS_BETTER)
            row["lost"] = best[name] - row[name] if higher else row[name] - best[name]
        yield rows


def check_target(path: Path) -> None:
    """Before the work, not after it. Only an earlier sweep is overwritten."""
    with path.open("ab+") as file:
        file.seek(0)
        if file.read(len(_HEAD)) not in (b"", _HEAD):
            raise UsageError(f"{path} exists and is not from a sweep; choose another name")


def write(path: Path, rows: Iterable[Row]) -> None:
    table = [{inert(name): value for name, value in row.items()} for row in rows]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list({name: None for row in table for name in row}))
        writer.writeheader()
        writer.writerows({name: _cell(value) for name, value in row.items()} for row in table)


def _cell(value: object) -> object:
    return f"{value:.6g}" if isinstance(value, float) else inert(str(value))


def _map(trials: Sequence[Trial], jobs: int) -> Iterator[list[Row]]:
    if jobs == 1:
        with threadpool_limits(1):
            yield from map(run, trials)
        return
    # Spawned, since a fork of a process that has used torch's threads or a GPU hangs.
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield from pool.map(run, trials)
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threadpool_limits(1)
