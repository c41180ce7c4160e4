"""What the benchmarks of the aggregation rule share: their tasks, and means over seeds."""

import argparse
from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import product
from statistics import fmean

from dflc_node.lab.parallel import in_parallel
from dflc_node.lab.simulation import sweep
from dflc_node.lab.simulation.run import run
from dflc_node.lab.simulation.trial import Trial
from tests.conftest import FASHION_MNIST, MLP

FIRST_SEED = 100  # the rule's constants were chosen on seeds below it, and on the first four tasks
TASKS = {
    "mlp": Trial(settings=MLP),
    "lenet5": Trial(settings=(f"site.data={FASHION_MNIST}", "site.steps=10"), rounds=30),
    "digits": Trial("benchmarks.tasks.small:digits"),
    "topics": Trial("benchmarks.tasks.topics:make"),
    "mnist": Trial("benchmarks.tasks.small:mnist"),
    "signals": Trial("benchmarks.tasks.small:signals"),
}


def arguments(description, tasks=TASKS):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(tasks))
    parser.add_argument("--optimizers", nargs="+", default=["sgd", "adam"])
    parser.add_argument("--nodes", nargs="+", type=int, default=[4, 10])
    parser.add_argument("--seeds", type=int, default=4, help="how many")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    return parser


def settings(asked):
    """A title and a trial for each combination that was asked for."""
    for task, optimizer, nodes in product(asked.tasks, asked.optimizers, asked.nodes):
        trial = having(replace(TASKS[task], nodes=nodes), f"site.optimizer={optimizer}", *asked.set)
        yield f"{task}, {optimizer}, N = {nodes}", trial


def seeds(asked):
    return range(asked.first_seed, asked.first_seed + asked.seeds)


def having(trial, *more):
    return replace(trial, settings=(*trial.settings, *more))


def measure(trials, seeds, compared=sweep.compared):
    """Each trial's means over the seeds, in points."""
    runs = [replace(each, seed=seed) for each in trials for seed in seeds]
    table = defaultdict(lambda: defaultdict(list))
    for one, (row,) in zip(runs, compared(runs), strict=True):
        for name in row.keys() & {"lost", "backdoor_success", "accuracy"}:
            table[replace(one, seed=0)][name].append(100 * row[name])
    return {each: {n: fmean(v) for n, v in found.items()} for each, found in table.items()}


def table(rows, seeds, name, measure=measure):
    """Given rows of trials by title, the same rows of one figure."""
    found = measure(list({t: None for row in rows.values() for t in row.values()}), seeds)
    return {title: {key: found[t][name] for key, t in row.items()} for title, row in rows.items()}


def alone(trials, seeds):
    """As `measure`, without the oracle's runs."""
    return measure(trials, seeds, partial(in_parallel, run))
