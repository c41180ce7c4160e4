"""Users' own models in real clusters. Each case is a fault that another framework has had."""

import shutil
import sys
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from dflc_node.errors import DamageError
from dflc_node.home.export import export, verify_export
from dflc_node.home.home import Home
from tests.system.harness import dflc, one_line
from tests.system.processes import workers
from tests.tasks.own import awkward

TASK = f"{awkward.__file__}:make"


def exported(nodes, tmp_path):
    export(Home(nodes.home(1)), path := tmp_path / "model.safetensors")
    return path, load_file(path)


def test_an_awkward_model_trains_restarts_and_exports(cluster, tmp_path):
    # The mean, so that node0's lone steps count for a known share.
    nodes = cluster(4, "aggregation=mean", "grace.floor=60", "grace.join=600", task=TASK)
    nodes.start([0], "--set=site.workers=2")
    nodes.start([1, 2, 3], "--rounds=8")
    nodes.reach(8)
    assert nodes.metric(0, "dflc_sent_bytes_total") < 100_000 * awkward.WIDTH  # half of one base

    # Neither the task nor its loader's workers hold any of the node's ports.
    task = workers(nodes, 0)
    assert len(task) == 3
    assert not any(process.net_connections("tcp") for process in task)
    nodes.kill(0)
    assert nodes.statuses([1, 2, 3]) == [0, 0, 0]

    first, last = nodes.lines(1)[0]["metrics"], nodes.lines(1)[-1]["metrics"]
    assert all(line["weights"] == [0.25] * 4 for line in nodes.history())
    assert last["loss"] < first["loss"] / 2
    assert last["steps"] == 8 * awkward.BATCHES
    assert (first["brain"], first["short"]) == (1, 1)
    assert (last["brain"], last["short"]) == (1 + 2 * 2**-7, 1 + 2 * 2**-10)

    # After a restart: node3 has no data, node2's code raises once, and then nobody has data.
    shutil.move(nodes.home(1), moved := tmp_path / "elsewhere")
    nodes.home(1).symlink_to(moved)
    common = ("--rounds=13", "--set=site.idle_from=12")
    nodes.start([0, 1], *common)
    nodes.start([2], *common, "--set=site.fails_in=10")
    nodes.start([3], *common, "--set=site.idle=true")
    assert nodes.statuses() == [0] * 4
    history = nodes.history()
    assert [sum(map(bool, line["weights"])) for line in history[8:]] == [3, 0, 3, 0, 0]
    assert history[10]["model"] == history[12]["model"] != history[9]["model"]
    assert "task/awkward.py" in nodes.log(2) and "LookupError: my own words" in nodes.log(2)
    assert "dflc_node" not in nodes.log(2)
    assert "Traceback" not in nodes.log(0) + nodes.log(1) + nodes.log(3)

    path, tensors = exported(nodes, tmp_path)
    model = awkward.Awkward()
    model.load_state_dict(tensors)
    assert tensors["head.weight"].equal(tensors["embedding.weight"])
    assert model.rounds == 2**60 + 10
    assert model.norm.num_batches_tracked == 10 * awkward.BATCHES
    assert model.seen.all()
    assert (model.mask.tolist(), model.level.tolist()) == ([0, -torch.inf], [-torch.inf, 10])
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    inputs = torch.arange(awkward.WORDS)
    loss = torch.nn.functional.cross_entropy(model.eval()(inputs), (inputs + 1) % awkward.WORDS)
    assert loss.item() == pytest.approx(nodes.lines(1)[-1]["metrics"]["loss"], rel=1e-3)

    genesis = Home(nodes.home(1)).genesis
    assert "head.weight" not in {tensor.name for tensor in genesis.layout.parameters}
    assert verify_export(path, genesis)[0].round == 13
    metadata = safe_open(path, "numpy").metadata()
    for name in ("head.weight", "base.weight"):
        save_file(tensors | {name: tensors[name] * 2}, forged := tmp_path / "forged", metadata)
        with pytest.raises(DamageError, match="not those that were certified"):
            verify_export(forged, genesis)

    # A new membership keeps the code and the base.
    again = cluster(5, task=None)
    result = dflc("init", again.folder, "--nodes=5", "--from", nodes.home(1))
    assert result.returncode == 0, result.stderr
    assert Home(again.home(4)).base().digest.hex() == genesis.start.base
    assert (again.home(4) / "task/awkward.py").read_text() == Path(awkward.__file__).read_text()

    message = one_line(dflc("run", nodes.home(0), "--set=site.width=16"), 1)
    assert "'embedding.weight' is a parameter of shape (12, 16) here" in message


def test_up_shows_the_traceback_of_a_task_that_cannot_be_built(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "helping").mkdir()
    (tmp_path / "helping/data.py").write_text("def read(site):\n    return site.options['path']\n")
    (tmp_path / "unrelated.py").touch()
    (tmp_path / "needy.py").write_text(
        "import torch, dflc_node\n"
        "def make(site):\n"
        "    from helping.data import read\n"
        "    site.index and read(site)\n"
        "    return dflc_node.TorchTask(torch.nn.Linear(1, 1), print)\n"
    )
    nodes = cluster(2, task=f"{tmp_path}/needy.py:make")
    shutil.rmtree(tmp_path / "helping")
    shutil.rmtree(nodes.home(0))
    assert not list(nodes.folder.rglob("unrelated.py"))
    result = dflc("up", nodes.folder)
    assert one_line(result, 1) == "dflc: node1: building the task failed: KeyError: 'path'"
    assert 'helping/data.py", line 2, in read' in result.stdout
    assert "dflc_node" not in result.stdout
