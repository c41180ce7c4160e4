"""The simulator and real clusters reach the same models, under every rule and model attack."""

import pytest

from dflc_node.lab.simulation.run import run
from dflc_node.lab.simulation.trial import Trial
from tests.conftest import MLP
from tests.system.harness import dflc

EVERYONE = ("grace.floor=120", "grace.join=600", "threads=1", "train_seed=0")
SMALL = ("task.megabytes=0.05",)


@pytest.mark.parametrize(
    ("count", "rule", "attack", "task", "settings"),
    [
        (4, "d2ts", "label-flip:share=0.1+backdoor:from=3", "vision", MLP),
        (4, "d2ts-paper", "free-ride:from=4+scale:factor=2", "synthetic", SMALL),
        (4, "mean", "noise+sign-flip", "synthetic", SMALL),
        (7, "multi-krum", "alie:factor=0.5", "synthetic", SMALL),
        (4, "median", "min-max", "synthetic", (*SMALL, "broadcast=coded")),
        (4, "trimmed-mean", "mimic+ipm:from=4", "synthetic", (*SMALL, "codec=int16")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_same_hashes(cluster, count, rule, attack, task, settings):
    trial = Trial(task, settings, count, 6, rule, attack, every=1)
    nodes = cluster(count, *settings, *EVERYONE, f"aggregation={rule}", task=task)
    nodes.start(trial.attacking(), *(f"--byzantine={flag}" for flag in attack.split("+")))
    nodes.start(range(trial.attacking()[0]))
    nodes.reach(6)
    simulated = [row["model"] for row in run(trial)]
    assert [line["model"] for line in nodes.history()[:6]] == simulated
    assert simulated[-1] != run(Trial(task, settings, count, 6, rule))[0]["model"]

    if rule == "d2ts":
        assert "solitary" in nodes.history()[3]["reasons"][3]
        nodes.kill(3)
        nodes.wait(lambda: nodes.metric(0, "dflc_peer_low_weight", peer=3, reason="absent"), "why")
        assert dflc("status", nodes.home(0)).stdout.endswith("weight 0.00  absent\n")


def test_a_crafting_attacker_goes_on_when_an_honest_node_is_down(cluster):
    nodes = cluster(4, "grace.join=0")
    nodes.start([3], "--byzantine=ipm")
    nodes.start([0, 1])
    nodes.reach(2, [0, 1])
    assert nodes.history([0, 1])[1]["subset"] == [0, 1, 3]
