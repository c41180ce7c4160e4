"""A real cluster with one slow site that never asks `expired()`, and alone holds a class.

Each case runs for as long as waiting for that site takes to finish its rounds. Sleep stands in for
the longer training of a larger model, or for a slower machine.
"""

import sys
import time
from dataclasses import replace
from statistics import fmean

from numpy.random import SeedSequence

from benchmarks.rounds import cluster
from dflc_node import Turn
from dflc_node.aggregation.layout import Weights
from dflc_node.tasks.builtin import perceptron
from tests.conftest import FASHION_MNIST

SECONDS, ROUNDS = 0.25, 20
OPTIONS = {"dataset": "fashion-mnist", "network": "mlp", "partition": "lone:1", "steps": None}
OPTIONS |= {"data": FASHION_MNIST, "incremental": False, "optimizer": "sgd", "tests": 2000}
OPTIONS |= {"backdoor": False, "epsilon": None}


class Client:
    """The perceptron as a Flower client."""

    def __init__(self, site):
        self.task = perceptron.make(replace(site, options=OPTIONS))
        self.names = [tensor.name for tensor in self.task.structure.parameters]
        self.seconds = SECONDS * (site.options["slower"] if site.index == 0 else 1)

    def get_parameters(self, config):
        return [self.task.initial(name) for name in self.names]

    def weights(self, arrays):
        return Weights(dict(zip(self.names, arrays, strict=True)), {})

    def fit(self, arrays, config):
        changes = [array.copy() for array in arrays]
        self.task.load(self.weights(arrays))
        self.task.train(Turn(config["server_round"]), self.weights(changes))
        time.sleep(self.seconds)
        return [array + change for array, change in zip(arrays, changes, strict=True)], 1, {}

    def evaluate(self, arrays, config):
        self.task.load(self.weights(arrays))
        return self.task.loss(SeedSequence(config["server_round"])), 1, self.task.evaluate()


def make(site):
    return Client(site)


def accuracy(slower, settings, done):
    """Of the last three models that were final by then, with the seconds and rounds until then."""
    with cluster(
        4, f"site.slower={slower}", "seed=100", *settings, task=f"{__file__}:make"
    ) as nodes:
        nodes.start()
        nodes.wait(lambda: len(lines := nodes.lines(1)) > 3 and done(lines), "the end", 600)
        lines = nodes.lines(1)[:-1]
    found = fmean(line["metrics"]["accuracy"] for line in lines[-3:])
    return 100 * found, lines[-1]["time"] - lines[0]["time"], len(lines)


if __name__ == "__main__":
    for slower in map(int, sys.argv[1:] or (3, 10)):
        waiting = accuracy(
            slower, ["aggregation=mean", "grace.floor=60"], lambda r: len(r) > ROUNDS
        )
        limit = waiting[1]
        ours = accuracy(slower, [], lambda r, limit=limit: r[-1]["time"] - r[0]["time"] > limit)
        for name, figures in (("waiting", waiting), ("defaults", ours)):
            print(
                "{}x slower, {}: {:.1f}% after {:.1f} s and {} rounds".format(
                    slower, name, *figures
                )
            )
