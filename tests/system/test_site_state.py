"""What stays at a site, what it tells TensorBoard, and its privacy budget, over kills."""

import tarfile
from pathlib import Path

import pytest
from safetensors import safe_open
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.conftest import MLP
from tests.system.harness import dflc, one_line

OWN = Path(__file__).parent.parent / "tasks/own"
EVERYONE = ("device=cpu", "grace.floor=600", "grace.join=600", "linger=0")


def test_a_personal_head_and_an_optimizer_outlive_a_kill_and_never_leave(cluster, tmp_path):
    nodes = cluster(2, *EVERYONE, "aggregation=mean", task=f"{OWN}/personal.py:make")
    nodes.start([1], "--rounds=12")
    nodes.start([0], "--rounds=6")
    nodes.reach(6)
    nodes.kill(0)
    nodes.start([0], "--rounds=12", f"--set=tensorboard={tmp_path}/board")
    assert nodes.statuses() == [0, 0]
    for index in (0, 1):
        line = nodes.lines(index)[-1]
        assert line["train_metrics"] == {"turns": 12, "steps": 120}
        assert line["metrics"]["accuracy"] > 0.9

    events = EventAccumulator(str(tmp_path / "board/node0")).Reload()
    assert [(e.step, e.value) for e in events.Scalars("training/turns")][-2:] == [
        (11, 11),
        (12, 12),
    ]
    assert {"evaluation/accuracy", "trust/node1"} < set(events.Tags()["scalars"])
    model, backup = tmp_path / "model.safetensors", tmp_path / "home.tar"
    assert dflc("export", nodes.home(1), model).returncode == 0
    with safe_open(model, "numpy") as file:
        assert file.metadata()["format"] == "pt"
        assert set(file.keys()) == {
            f"{a}.0.{b}" for a in ("body", "teacher") for b in ("weight", "bias")
        }
    assert dflc("backup", nodes.home(0), backup).returncode == 0
    with tarfile.open(backup) as tar:
        assert tar.extractfile("kept.pt").read() == (nodes.home(0) / "kept.pt").read_bytes()


def test_a_privacy_budget_is_never_overdrawn_and_its_site_then_sends_nothing(cluster):
    nodes = cluster(2, *MLP, *EVERYONE, "share=epsilon,accuracy", task="vision")
    private = "--set=site.epsilon=2", "--set=site.private_rounds=6"
    nodes.start([1], "--rounds=10")
    nodes.start([0], "--rounds=3", *private)
    nodes.reach(3)
    nodes.kill(0)
    nodes.start([0], *private)
    nodes.reach(10)
    lines = nodes.lines(0)
    assert ["empty" not in line["reasons"][0] for line in lines[:10]] == [True] * 6 + [False] * 4
    assert 1.95 < nodes.metric(0, "dflc_task_metric", name="epsilon") <= 2
    assert lines[2]["metrics"]["epsilon"] < lines[5]["metrics"]["epsilon"]
    assert lines[9]["federation"]["epsilon"]["sites"] == [pytest.approx(2, abs=0.05), None]
    assert not any("train_metrics" in line for line in lines)
    assert "sends no more updates" in nodes.log(0)


def test_privacy_is_refused_on_a_network_with_batch_norm(tmp_path):
    result = dflc("init", tmp_path / "cluster", "--nodes=1", "--set=site.epsilon=3")
    assert "BatchNorm" in one_line(result, 2)
