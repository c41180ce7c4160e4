"""A site with `processes = 2` beside one with a single process, with gloo on the CPU."""

from pathlib import Path

import pytest

from dflc_node.home.home import Home
from tests.system.harness import dflc, one_line
from tests.system.processes import all_gone, below, errors, workers

OWN = Path(__file__).parent.parent / "tasks/own"
EVERYONE = ("device=cpu", "aggregation=mean", "grace.floor=600", "grace.join=600")


def test_ranks_train_together_and_one_that_fails_restarts_them_all(cluster):
    nodes = cluster(2, *EVERYONE, task=f"{OWN}/parallel.py:make")
    nodes.start([0], "--set=processes=2", "--set=site.raises=2", "--set=site.dies=4")
    nodes.start([1], "--rounds=5", "--set=linger=0")
    nodes.reach(5)
    assert [bool(line["weights"][0]) for line in nodes.history()] == [1, 0, 1, 0, 1]
    assert [line.partition("update: ")[2] for line in errors(nodes, 0)] == [
        "LookupError: rank one's own words",
        "rank 1 was killed by SIGKILL, perhaps for lack of memory",
    ]
    assert nodes.lines(0)[4]["metrics"] == pytest.approx({"loss": 0, "rank": 0}, abs=0.01)
    assert {t.name for t in Home(nodes.home(0)).genesis.layout.parameters} == {"0.weight", "0.bias"}

    processes = below(nodes, 0)
    assert len(workers(nodes, 0)) == 2
    assert {c.laddr.ip for p in processes for c in p.net_connections("inet")} <= {
        "127.0.0.1",
        "::ffff:127.0.0.1",
    }
    nodes.kill(0)
    nodes.wait(lambda: all_gone(processes), "the ranks and their launcher to end")


def test_a_built_in_task_refuses_several_processes(cluster):
    result = dflc("run", cluster(1).home(0), "--set=processes=2")
    assert "the synthetic task trains in one process" in one_line(result, 2)


@pytest.mark.frameworks
@pytest.mark.parametrize("factory", ["lightning", "hugging_face"])
def test_a_framework_s_trainer_learns(cluster, tmp_path, factory):
    nodes = cluster(2, *EVERYONE, f"site.output={tmp_path}", task=f"{OWN}/frameworks.py:{factory}")
    nodes.start([0], "--rounds=4", "--set=processes=2")
    nodes.start([1], "--rounds=4")
    nodes.reach(4, patience=250)
    assert nodes.statuses() == [0, 0]
    assert errors(nodes, 0) + errors(nodes, 1) == []
    assert all(line["weights"] == [0.5, 0.5] for line in nodes.history())
    assert nodes.lines(0)[-1]["metrics"]["loss"] < 0.3


@pytest.mark.frameworks
def test_lightning_with_more_devices_than_processes_fails_the_round_and_says_why(cluster):
    nodes = cluster(1, "site.devices=2", task=f"{OWN}/frameworks.py:lightning")
    nodes.start()
    nodes.reach(1)
    assert "set the local setting `processes`" in nodes.log(0)
    assert nodes.processes[0].poll() is None
