"""A round waits for updates that it can use, and one that does nothing is never a success."""

import json

from tests.system.commands import command
from tests.system.harness import dflc

NO_DATA = "--byzantine=scale:factor=0"


def test_one_empty_and_one_slow_site_do_not_freeze_the_model(cluster):
    nodes = cluster(4, "grace.floor=0", "grace.factor=0")
    nodes.start([0, 1], "--rounds=4")
    nodes.start([2], "--rounds=4", "--byzantine=delay:seconds=0.3")
    nodes.start([3], "--rounds=4", NO_DATA)
    assert nodes.statuses() == [0] * 4
    assert len({line["model"] for line in nodes.history()}) == 4


def test_a_round_that_needs_a_site_which_is_down_says_so_and_waits_for_it(cluster):
    nodes, why = cluster(4, "grace.join=0"), "without node2: it takes 3 updates, and node3 sent no"
    nodes.start([0, 1], "--rounds=1")
    nodes.start([3], "--rounds=1", NO_DATA)
    nodes.wait(lambda: why in nodes.log(0) and why in command("status", nodes.home(0)).said, "why")
    assert why in nodes.ask(0, "/readyz")[1]
    assert (nodes.metric(0, "dflc_model_frozen"), nodes.round(0)) == (1, 0)
    nodes.start([2], "--rounds=1")
    assert nodes.statuses() == [0] * 4
    assert json.loads(command("status", nodes.home(0), "--json").said)["frozen"] is None


def test_a_run_that_trains_nothing_says_why_everywhere_and_fails(cluster):
    """The wait for node2 ends at the cap."""
    nodes = cluster(4, "grace.join=0", "grace.cap=0.3")
    why = "since round 0: it takes 3 updates, and node3 sent no change, and node2 did not take part"
    nodes.start([0, 1])
    nodes.start([3], NO_DATA)
    nodes.reach(2, [0])
    assert any(why in line for line in nodes.alarms(0))
    assert why in command("status", nodes.home(0)).said
    assert nodes.ask(0, "/readyz")[0] == 503
    assert nodes.metric(0, "dflc_idle_rounds") >= 2
    nodes.kill(0, 1, 3)
    nodes.start([0], "--rounds=2", "--set=linger=0")
    assert nodes.statuses([0]) == [1]
    assert why in nodes.alarms(0)[-1]


def test_up_fails_when_nothing_was_trained(cluster):
    result = dflc("up", cluster(1).folder, "--rounds=2", "--byzantine=0=scale:factor=0")
    assert result.returncode == 1 and "the model has not changed" in result.stderr
