"""`simulate`: a sweep of rules against attacks, from Python."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from dflc_node.byzantine.catalogue import AGAINST_THE_MODEL
from dflc_node.cluster import arguments
from dflc_node.cluster.arguments import PortableTask, Settings, TaskArgument, listed, texts, whole
from dflc_node.display.tables import Row
from dflc_node.errors import UsageError
from dflc_node.lab.parallel import Batch, in_workers
from dflc_node.lab.simulation import sweep
from dflc_node.lab.simulation.run import run
from dflc_node.lab.simulation.summary import remarks
from dflc_node.lab.simulation.trial import Trial

log = logging.getLogger(__name__)

Names = str | Iterable[str]
Numbers = int | Iterable[int]


def simulate(
    task: TaskArgument | None = None,
    *,
    rules: Names = "d2ts",
    attacks: Names = "none",
    seeds: Numbers = 0,
    nodes: Numbers = 4,
    partitions: Names = "",
    missing: Names = "none",
    rounds: int = 40,
    attackers: int | None = None,
    every: int = 0,
    settings: Settings | None = None,
    sites: Mapping[int, Settings] | None = None,
    slow: Mapping[int, int] | None = None,
    jobs: int = 0,
    executor: Executor | None = None,
) -> list[Row]:
    """Run every combination of the choices, as `dflc simulate` does, and return its CSV's rows.

    `task` is anything that `--task` takes, or a function that makes the task from a `Site`.
    `sites` holds local settings by node, and `slow` the rounds that a node's training takes. The
    runs go to `jobs` processes, by default one a core, or else to `executor`, which stays open.
    """
    if whole("jobs", jobs, 0) and executor is not None:
        raise UsageError("give only one of jobs and executor; an executor has its own workers")
    if executor is not None and not hasattr(executor, "submit"):
        raise UsageError("executor takes a concurrent.futures executor, as client.get_executor()")
    portable = PortableTask.of("vision" if task is None else task)
    planned = trials(
        None if task is None else portable.name,
        rules=rules,
        attacks=attacks,
        seeds=seeds,
        nodes=nodes,
        partitions=partitions,
        missing=missing,
        rounds=rounds,
        attackers=attackers,
        every=every,
        settings=settings,
        sites=sites,
        slow=slow,
    )
    with ExitStack() as stack:

        def run_all(unique: Sequence[Trial]) -> Iterator[list[Row]]:
            results = in_workers(partial(_job, portable), unique, jobs, executor)
            return stack.enter_context(closing(results))

        runs = list(sweep.compared_by(run_all, planned))
    for remark in remarks([rows[-1] for rows in runs]):
        log.warning("%s", remark)
    return [row for rows in runs for row in rows]


def trials(
    task: str | None,
    *,
    rules: Names,
    attacks: Names,
    seeds: Numbers,
    nodes: Numbers,
    partitions: Names,
    missing: Names,
    rounds: int,
    attackers: int | None,
    every: int,
    settings: Settings | None,
    sites: Mapping[int, Settings] | None,
    slow: Mapping[int, int] | None,
) -> list[Trial]:
    """The runs that these arguments of `simulate` ask for, each checked."""
    apart = arguments.by_node("sites", sites, '{0: {"site.steps": 5}}')
    common = Trial(
        "vision" if task is None else task,
        (*(["task.network=mlp"] if task is None else []), *arguments.assignments(settings)),
        rounds=whole("rounds", rounds, 1),
        attackers=None if attackers is None else whole("attackers", attackers, 1),
        every=whole("every", every, 0),
        sites=tuple((n, text) for n, own in apart.items() for text in arguments.assignments(own)),
        slow=tuple(
            (n, whole("slow", k, 2)) for n, k in arguments.by_node("slow", slow, "{0: 3}").items()
        ),
    )
    axes: dict[str, Sequence[object]] = {
        "nodes": [whole("nodes", count, 0) for count in listed(nodes)],
        "partition": texts("partitions", partitions),
        "missing": texts("missing", missing),
        "attack": [
            name
            for given in texts("attacks", attacks)
            for name in (("none", *AGAINST_THE_MODEL) if given == "all" else (given,))
        ],
        "rule": texts("rules", rules),
        "seed": [whole("a seed", seed, 0) for seed in listed(seeds)],
    }
    for name in (name for name, values in axes.items() if not values):
        raise UsageError(f"no {name} is given, so there is nothing to run; list at least one")
    return sweep.grid(common, axes)


def _job(task: PortableTask, batch: Batch, trial: Trial) -> list[Row]:
    """This runs on the executor, perhaps on another machine, so it brings the task along."""
    with task.on_disk() as name:
        return batch.call(run, replace(trial, task=name))
