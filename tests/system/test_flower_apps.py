"""Flower apps, unchanged, in real clusters."""

import shutil
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from dflc_node.home.home import Home
from tests.system.harness import dflc, one_line

APPS = Path(__file__).parent.parent / "tasks/apps"
EVERYONE = ("device=cpu", "grace.floor=600", "grace.join=600", "linger=0")


def test_an_app_of_the_message_api_keeps_its_schedule_and_state_over_a_kill(
    cluster, tmp_path, capfd
):
    app = shutil.copytree(APPS / "messages", tmp_path / "app")
    nodes = cluster(1, *EVERYONE, "task.learning-rate=0.4", "site.shelf=7", task=str(app))
    assert "Halving still gives the first weights" in capfd.readouterr().err
    shutil.rmtree(app)
    nodes.start()
    nodes.reach(2)
    nodes.kill(0)
    last = nodes.round(0) + 4
    nodes.start(None, f"--rounds={last}")
    assert nodes.statuses() == [0]
    line = nodes.lines(0)[-1]
    told = line["train_metrics"]
    assert told.pop("turns") in (
        last,
        last + 1,
    )  # the kill may have come between saving and sending
    assert told == {"lr": 0.8 / 2**last, "round": last, "shelf": 7}
    assert line["metrics"].keys() == {"eval_acc", "server_acc", "server_round"}
    assert (line["metrics"]["eval_acc"] > 0.9, line["metrics"]["server_round"]) == (True, last)

    buffers = {tensor.name for tensor in Home(nodes.home(0)).genesis.layout.buffers}
    assert buffers == {"1.running_mean", "1.running_var", "1.num_batches_tracked"}
    model = tmp_path / "model.safetensors"
    assert dflc("export", nodes.home(0), model).returncode == 0
    assert load_file(model).keys() > {"0.weight", *buffers}


def test_an_app_with_a_client_fn_and_no_get_parameters(cluster):
    nodes = cluster(2, *EVERYONE, task=str(APPS / "older"))
    nodes.start(None, "--rounds=3")
    assert nodes.statuses() == [0, 0]
    line = nodes.lines(0)[-1]
    assert (line["metrics"], line["train_metrics"]) == ({"loss": 6, "last": 17}, {"step": 3})


def test_a_folder_that_is_no_app_is_refused(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "other"\n')
    result = dflc("init", tmp_path / "cluster", "--nodes=1", "--task", tmp_path)
    assert "[tool.flwr.app.components]" in one_line(result, 2)


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("app", "name", "sign"),
    [("sklearn", "accuracy", 1), ("hub", "loss", -1), ("private", "accuracy", 1)],
)
def test_an_app_of_each_quickstart_s_shape_learns(cluster, app, name, sign):
    nodes = cluster(2, *EVERYONE, f"share={name}", task=str(APPS / app))
    nodes.start(None, "--rounds=4")
    nodes.reach(4, patience=280)
    assert nodes.statuses() == [0, 0]
    first, *_, last = nodes.lines(0)
    assert sign * last["metrics"][name] > (0.85 if sign > 0 else -0.8 * first["metrics"][name])
    assert ("federation" in last) == (app != "private")
