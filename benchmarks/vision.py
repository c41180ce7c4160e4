"""LeNet-5 against centralised training and the wider codec; then ResNets in a real cluster."""

import sys
from statistics import fmean

from benchmarks.rounds import cluster
from dflc_node.lab.simulation.run import run
from dflc_node.lab.simulation.trial import Trial
from tests.conftest import FASHION_MNIST

DATA = f"site.data={FASHION_MNIST}"


def lenet():
    for rule, codec in (("d2ts", "int8"), ("d2ts", "int16"), ("centralised", "int16")):
        rows = run(Trial(settings=(DATA, f"codec={codec}"), rounds=60, rule=rule, every=4))
        last = [row["accuracy"] for row in rows[-3:]]
        print(f"{rule}, {codec}: {last[-1]:.4f}; over rounds 52, 56 and 60 {fmean(last):.4f}")


def resnets():
    for network in ("resnet18", "resnet50"):
        settings = (DATA, f"task.network={network}", "site.steps=2", "site.tests=100")
        with cluster(4, *settings, "grace.join=300", task="vision") as nodes:
            nodes.start(None, "--rounds=3")
            nodes.reach(3, patience=900)
            print(
                network, [line["subset"] for line in nodes.history()], nodes.lines(0)[-1]["seconds"]
            )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("lenet", "resnets"):
        globals()[part]()
