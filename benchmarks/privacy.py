"""LeNet-5 under differential privacy: accuracy, and the weight that noisy sites keep.

`pip install opacus` first. Arguments: the epsilons.
"""

import sys
from dataclasses import replace
from statistics import fmean

from dflc_node.lab.parallel import in_parallel
from dflc_node.lab.simulation.run import Run
from dflc_node.lab.simulation.trial import Trial
from tests.conftest import FASHION_MNIST

ROUNDS = 20
SETTINGS = (f"site.data={FASHION_MNIST}", f"site.private_rounds={ROUNDS}", "site.steps=32")
USUAL = Trial(settings=SETTINGS, rounds=ROUNDS, seed=100)


def figures(trial):
    running, weights = Run(trial), []
    for _ in range(trial.rounds - 1):
        running.advance()
        weights.append(running.scheme.snapshot.state.weights)
    (row,) = running.rows()
    first, last = (fmean(each[node] for each in weights) for node in (0, -1))
    return f"accuracy {row['accuracy']:.1%}, mean weight of node0 {first:.2f}, of node3 {last:.2f}"


if __name__ == "__main__":
    trials = {"no privacy": USUAL}
    for epsilon in sys.argv[1:] or (1, 3, 8):
        private = replace(USUAL, settings=(*SETTINGS, setting := f"site.epsilon={epsilon}"))
        trials[f"epsilon {epsilon}"] = private
        trials[f"epsilon {epsilon}, node3 flips signs"] = replace(private, attack="sign-flip")
        trials[f"epsilon {epsilon} at node0 alone"] = replace(USUAL, sites=((0, setting),))
    for title, found in zip(trials, in_parallel(figures, list(trials.values())), strict=True):
        print(f"{title:32} {found}", flush=True)
