"""Unusual, slow and large sites in real clusters."""

from pathlib import Path

from dflc_node.lab.simulation.run import run
from dflc_node.lab.simulation.trial import Trial
from tests.conftest import MLP
from tests.system.harness import dflc, one_line

GATED = f"{Path(__file__).parent.parent}/tasks/own/gated.py:make"
EVERYONE = ("grace.floor=120", "grace.join=600", "threads=1", "train_seed=0")


def test_a_guest_counts_as_in_the_simulator_over_a_restart_and_is_shown_everywhere(cluster):
    settings = (*MLP, "task.partition=inverted")
    nodes = cluster(4, *settings, *EVERYONE, task="vision")
    nodes.start(None, "--rounds=5")
    assert nodes.statuses() == [0] * 4
    nodes.start([0, 1, 2])
    nodes.start([3], "--rounds=10", "--set=linger=0")
    nodes.reach(10)
    simulated = [row["model"] for row in run(Trial("vision", settings, rounds=10, every=1))]
    assert [line["model"] for line in nodes.history()[:10]] == simulated
    assert nodes.lines(1)[9]["guests"]["0"] > 0.3

    nodes.wait(lambda: nodes.metric(1, "dflc_peer_guest", peer=0) == 1, "the metric")
    assert nodes.metric(1, "dflc_guest_counted", peer=0) > 0
    assert nodes.metric(1, "dflc_peer_guest", peer=2) == 0
    assert "a guest (" in dflc("status", nodes.home(3)).stdout
    assert dflc("report", nodes.folder).returncode == 0
    assert "As a guest" in (nodes.folder / "report.html").read_text()


def test_a_slow_site_counts_late_and_says_why_it_was_left_out(cluster, tmp_path):
    nodes = cluster(4, f"site.folder={tmp_path}/cluster0", "site.lag=2", task=GATED)
    nodes.start()
    nodes.wait(lambda: any(r.get("metrics", {}).get("rare", 0) > 0.3 for r in nodes.lines(1)), "it")
    counted = [line for line in nodes.history() if line["weights"][0]]
    assert any("late" in line["reasons"][0] for line in counted)
    assert "left out of round 1: it has been training for round 1" in nodes.log(0)


def test_an_update_beyond_the_staleness_is_dropped_and_the_site_says_so(cluster, tmp_path):
    settings = f"site.folder={tmp_path}/cluster0", "site.lag=5", "staleness=2"
    nodes = cluster(4, *settings, "grace.floor=0.05", task=GATED)
    nodes.start()
    nodes.wait(lambda: "and `staleness` is 2" in nodes.log(0), "the cause")
    assert not any(line["weights"][0] for line in nodes.history())
    assert nodes.alarms(0)


def test_rounds_wait_for_a_site_that_holds_over_a_third_of_the_weight(cluster):
    nodes = cluster(4, "weights=70,10,10,10", "grace.floor=0", "grace.factor=0", "grace.join=600")
    nodes.start([0], "--set=site.seconds=0.5")
    nodes.start([1, 2, 3])
    nodes.reach(4)
    assert [line["weights"][0] > 0.6 for line in nodes.history()[:4]] == [True] * 4
    nodes.kill(0)
    nodes.reach(nodes.round(1) + 3, [1, 2, 3])


def test_weights_that_do_not_fit_are_refused(tmp_path):
    def refusal(*settings):
        options = (f"--set={setting}" for setting in settings)
        return one_line(dflc("init", tmp_path / "c", "--nodes=4", "--task=synthetic", *options), 2)

    assert "3 sizes for 4 members" in refusal("weights=1,2,3")
    assert "weights" in refusal("weights=1,2,3,0")
    assert "choose d2ts or mean" in refusal("weights=[1,2,3,4]", "aggregation=median")
    assert not (tmp_path / "c").exists()
