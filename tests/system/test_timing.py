"""Slow, failing and missing nodes. How long things take is measured in benchmarks/."""

import sys

from tests.system.harness import DFLC


def faulty_training(statement):
    """A command prefix that runs dflc with one more statement in the synthetic task's training."""
    code = (
        "import sys, time; from dflc_node.tasks.builtin.synthetic import SyntheticTask as Task\n"
        "usual = Task.train\n"
        f"def train(self, turn, update):\n usual(self, turn, update)\n {statement}\n"
        "Task.train = train\n"
        f"del sys.argv[1:{len(DFLC) + 1}]\n"
        "from dflc_node.cli.main import main; main()"
    )
    return [sys.executable, "-c", code]


def test_a_much_slower_node_stops_at_the_deadline_and_contributes(cluster):
    nodes = cluster(4, "grace.floor=2")
    nodes.start([0, 1, 2], "--rounds", 3)
    nodes.start([3], "--rounds", 3, "--set", "site.seconds=3600")
    assert nodes.statuses() == [0] * 4
    assert any(line["weights"][3] for line in nodes.history())


def test_a_node_whose_training_fails_proposes_empty_updates_and_then_exits(cluster):
    nodes = cluster(2)  # so every round needs both proposals
    nodes.start([0])
    nan = "update.parameters['layer15'][0] = float('nan') if turn.round < 3 else 1 // 0"
    nodes.start([1], prefix=faulty_training(nan))
    assert nodes.statuses([1]) == [1]
    assert "NaN" in nodes.alarms(1)[0]
    assert nodes.alarms(1)[-1].startswith("dflc: training failed in 5 rounds running: ZeroDivision")
    nodes.reach(3, [0])
    assert [(line["subset"], line["weights"]) for line in nodes.lines(0)[:3]] == [
        ([0, 1], [1, 0])
    ] * 3


def test_training_that_hangs_is_given_up_at_the_limit(cluster):
    nodes = cluster(1, "train_limit=0.5", "site.seconds=3600")
    nodes.start()
    assert nodes.statuses() == [1]
    assert "train_limit" in nodes.alarms(0)[-1]
    assert [line["weights"] for line in nodes.lines(0)[:3]] == [[0]] * 3


def test_training_that_outlasts_the_heartbeat_drops_no_connection(cluster):
    nodes = cluster(2, "peer_timeout=4")
    busy = "end = time.monotonic() + 6\n while time.monotonic() < end: pass"
    nodes.start(None, "--rounds", 1, prefix=faulty_training(busy))
    assert nodes.statuses() == [0, 0]
    assert nodes.log(0).count("connected to node1") == 1
    assert nodes.alarms(0) == []


def test_a_stalled_node_says_whom_it_waits_for_and_a_name_may_not_exist_yet(cluster):
    nodes = cluster(4, hosts="127.0.0.1,127.0.0.1,localhost,node3.invalid")
    nodes.start([0, 1])
    nodes.wait(lambda: nodes.alarms(0), "the stall")
    assert (
        "node2, node3, before it signs anything; not connected: node2, node3" in nodes.alarms(0)[0]
    )
    nodes.start([2])
    nodes.reach(1, [0, 1, 2])
