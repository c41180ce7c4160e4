"""What each defence of the default rule earns: the attack that it answers, with and without it."""

import argparse
from contextlib import nullcontext
from dataclasses import replace
from statistics import fmean
from unittest.mock import patch

import numpy as np

from benchmarks import sweeps
from dflc_node.aggregation.d2ts import directions, discounts, guests
from dflc_node.lab.parallel import in_parallel
from dflc_node.lab.simulation.run import run
from dflc_node.lab.simulation.trial import Trial
from dflc_node.node.rounds import witness

STRICT = "trust.guests=false"
CASES = {  # the attack, the perceptron's partition or the fusion task, the optimizer and N
    "Apart": f"retreat iid sgd 4 {STRICT}",
    "Faint": "sign-flip fusion adam 4",
    "Sudden": "adaptive-ipm iid adam 4",
    "Solitary": "backdoor dirichlet:0.5 sgd 4",
    "Temporal": "sign-flip dirichlet:0.5 sgd 4",
    "Persistent": f"adaptive-alie iid sgd 4 {STRICT}",
    "Long": "ascend:factor=4 dirichlet:0.5 sgd 4",
    "Short": f"scale:factor=0.01 dirichlet:0.5 adam 4 {STRICT}",
    "Trigger": "backdoor dirichlet:0.5 adam 4",
    "Copies": "alie dirichlet:0.5 sgd 10",
    "runaway": "sign-flip dirichlet:0.5 sgd 4",
    "steady": "noise dirichlet:0.5 adam 10",
    "course": "label-flip iid sgd 4",
    "witnesses": "ascend+ride iid sgd 4",
}
OF_GUESTS = {
    "runaway": (guests, "RUNAWAY", 1e9),
    "steady": (guests, "STEADY", (1.0, 1e-9)),
    "course": (guests, "UNDO", 1e9),
    "witnesses": (witness, "accepted", lambda *_: witness.WHOLE),
}


def removed(defence):
    if defence in OF_GUESTS:
        return patch.object(*OF_GUESTS[defence])
    test = getattr(directions, defence, None) or getattr(discounts, defence)
    return patch.object(test, "score", lambda self, state, seen: np.ones(len(seen.ids)))


def figure(job):
    """A backdoor's success, or else the accuracy, in percent."""
    defence, trial = job
    with removed(defence) if defence else nullcontext():
        (row,) = run(trial)
    return 100 * row.get("backdoor_success", 1 - row["ber"] if "ber" in row else row["accuracy"])


def trial_of(case):
    attack, partition, optimizer, nodes, *settings = case.split()
    if partition == "fusion":
        return Trial("fusion", ("site.steps=12",), int(nodes), rounds=12, attack=attack)
    trial = replace(sweeps.TASKS["mlp"], attack=attack, partition=partition, nodes=int(nodes))
    return sweeps.having(trial, f"site.optimizer={optimizer}", *settings)


def compare(cases, seeds):
    """`cases` holds pairs of a defence and a case."""
    cells = dict.fromkeys((name, case) for defence, case in cases for name in ("", defence))
    jobs = [(name, replace(trial_of(case), seed=seed)) for name, case in cells for seed in seeds]
    found = in_parallel(figure, jobs)
    means = {cell: fmean(next(found) for _ in seeds) for cell in cells}
    for defence, case in cases:
        print(f"{defence:11} {case:60} {means['', case]:5.1f}, without {means[defence, case]:5.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4, help="how many")
    first = sweeps.FIRST_SEED
    compare(list(CASES.items()), range(first, first + parser.parse_args().seeds))
