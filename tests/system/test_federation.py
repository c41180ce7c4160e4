"""A whole federation's view of its model, in real clusters."""

from dflc_node import Cluster
from dflc_node.lab.simulation.run import run
from dflc_node.lab.simulation.trial import Trial
from tests.system.harness import dflc, one_line

# With this much momentum the model overshoots its target, so an early round is the best.
OVERSHOOTING = ("task.megabytes=0.05", "outer.rule=momentum", "outer.momentum=0.95")
CHOOSING = ("share=loss", "best=loss:min", "patience=3")
EVERYONE = ("grace.floor=120", "grace.join=600", "train_seed=0")


def test_every_node_stops_when_patience_runs_out_and_exports_the_same_best(cluster, tmp_path):
    nodes = cluster(4, *OVERSHOOTING, *CHOOSING, *EVERYONE, "aggregation=mean")
    assert "the round after it" in one_line(
        dflc("export", nodes.home(0), tmp_path / "x", "--best"), 2
    )
    result = dflc("up", nodes.folder)
    assert result.returncode == 0, result.stderr
    lines = nodes.lines(0)
    best = min(lines, key=lambda line: line["metrics"]["loss"])
    assert (len(lines), lines[-1]["best"]["round"]) == (best["round"] + 4, best["round"])
    assert lines[best["round"]]["federation"]["loss"]["sites"] == [best["metrics"]["loss"]] * 4
    assert "loss by site" in result.stdout
    assert f"Round {best['round']} is the best" in result.stdout
    trial = Trial("synthetic", OVERSHOOTING, rounds=len(lines), rule="mean")
    assert nodes.history()[-1]["model"] == run(trial)[0]["model"]

    for index in (0, 3):
        target = Cluster.open(nodes.folder).export(tmp_path / f"best{index}", best=True, node=index)
        assert (
            best["model"]
            in dflc("verify", target, "--genesis", nodes.folder / "genesis.json").stdout
        )
    nodes.start(None, "--rounds=99")
    assert (nodes.statuses(), nodes.round(0)) == ([0] * 4, len(lines))
    assert dflc("report", nodes.folder).returncode == 0
    assert "loss at each site" in (nodes.folder / "report.html").read_text()


def test_a_node_that_catches_up_gets_the_moments_and_the_best_model(cluster, tmp_path):
    settings = "outer.rule=adam", "share=loss,absent", "best=loss:max", "grace.join=0"
    nodes = cluster(4, *settings)
    nodes.start([0, 1, 2])
    nodes.reach(12, [0])
    nodes.start([3])
    nodes.reach(nodes.rejoin(3) + 2)
    assert nodes.metric(3, "dflc_catch_ups_total") > 0
    assert nodes.metric(3, "dflc_site_metric", peer=0, name="loss") > 0
    assert "`share` names 'absent', and this site's evaluation gives loss" in nodes.log(0)
    nodes.kill(0, 1, 2, 3)
    best = nodes.lines(3)[-1]["best"]["round"]
    exported = dflc("export", nodes.home(3), tmp_path / "best", "--best").stdout
    assert nodes.history()[best - 1]["model"][:12] in exported


def test_nothing_is_shared_or_best_unless_it_is_agreed(cluster, tmp_path):
    nodes = cluster(1)
    nodes.start(None, "--rounds=3")
    assert nodes.statuses() == [0]
    assert not {"federation", "best"} & nodes.lines(0)[-1].keys()
    exports = {Cluster.open(nodes.folder).export(tmp_path / "m").read_bytes() for _ in range(20)}
    assert len(exports) == 1
    assert "--set best=" in one_line(dflc("export", nodes.home(0), tmp_path / "x", "--best"), 2)
