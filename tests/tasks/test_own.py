import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from dflc_node import Site, TorchTask, Turn
from dflc_node.aggregation.layout import Layout
from dflc_node.errors import DflcError, UsageError
from dflc_node.home.home import Home
from dflc_node.lab.simulation.run import run
from dflc_node.lab.simulation.trial import Trial
from dflc_node.membership.bootstrap import Plan, addresses_for, found
from dflc_node.node.rounds.runner import site_of
from dflc_node.tasks.flower.client import FlowerTask
from dflc_node.tasks.process.blank import built_here
from dflc_node.tasks.pytorch import prepare
from dflc_node.wire.blobs import in_memory

SITE = Site(0, 4, "cpu", 0, {})


@pytest.fixture(autouse=True)
def _own_path(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    yield
    random.seed()  # building a task seeds it, and later tests choose their ports with it


def update_of(task, frozen=()):
    layout = Layout.of(task.structure)
    model = layout.named(in_memory(layout.pack(task.initial)).data)
    task.join(task.structure, {name: task.initial(name).copy() for name in frozen})
    task.load(model)
    task.train(Turn(1), update := layout.named(memoryview(bytearray(layout.nbytes))))
    return update


def write_task(folder, returns):
    header = "from sys import exit\nfrom torch import nn\nfrom dflc_node import TorchTask\n"
    (folder / "mine.py").write_text(f"{header}def make(site): return {returns}")


@pytest.mark.parametrize(
    ("task", "returns", "message"),
    [
        (
            "mine.py:make",
            "TorchTask(nn.Linear(2**16, 2**15, device='meta'), print)",
            "the limit is",
        ),
        ("mine.py:make", "TorchTask(nn.Linear(2, 2, device='meta'), print)", "meta device"),
        ("mine.py:make", "TorchTask(nn.LazyLinear(2), print)", "'weight' has no shape yet"),
        ("mine.py:make", "TorchTask(nn.Linear(2, 2, dtype=complex), print)", "'weight' is a"),
        ("mine.py:make", "TorchTask(nn.Linear(2, 2).requires_grad_(False), print)", "nothing to"),
        ("mine.py:make", "nn.Linear(2, 2)", "returned a Linear"),
        ("mine.py:make", "exit(0)", "SystemExit"),
        ("mine.py:other", "0", "no function 'other'"),
        ("mine.py", "0", "file.py:factory"),
        ("absent.py:make", "0", "absent.py does not exist"),
        ("absent.module:make", "0", "no module 'absent.module'"),
    ],
)
def test_init_refuses(tmp_path, task, returns, message):
    write_task(tmp_path, returns)
    with pytest.raises(DflcError, match=message):  # in this process, which has torch already
        Plan.of(task, (), None).start(1, in_memory, built_here)


def test_init_survives_a_task_that_ends_its_process_and_leaves_nothing(tmp_path):
    write_task(tmp_path, "__import__('os')._exit(3)")
    with pytest.raises(DflcError, match="exited with status 3"):
        found(tmp_path / "cluster", Plan.of("mine.py:make", (), None), addresses_for(1, None, 7400))
    assert not (tmp_path / "cluster").exists()


def test_a_module_task_takes_any_option_and_shares_its_host(tmp_path, monkeypatch):
    options = ["task.Rate=0.5", "site.folder=C:\\a b", 'site.shape={"a": [1]}']
    plan = Plan.of("tests.tasks.own.awkward:make", options, None)
    found(tmp_path / "cluster", plan, addresses_for(4, "a,b,a,a", 7400))
    monkeypatch.setattr("dflc_node.node.rounds.runner.cores", lambda: 7)
    homes = [Home(tmp_path / f"cluster/node{index}") for index in range(4)]
    sites = [site_of(home, home.settings()) for home in homes]
    assert sites[3].options == {"Rate": 0.5, "folder": "C:\\a b", "shape": {"a": [1]}}
    assert [site.threads for site in sites] == [2, 7, 2, 2]

    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr("dflc_node.tasks.devices._run_kernel", lambda _: None)
    assert [prepare(site).device for site in sites] == ["cuda:0", "cuda:0", "cuda:1", "cuda:0"]
    with pytest.raises(UsageError, match="torch sees 2 GPUs"):
        prepare(Site(0, 1, "cuda:2", 0, {}))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert prepare(sites[2]).device == "cpu"


@pytest.mark.parametrize("meddle", [lambda p: p.data.mul_(2), lambda p: p.requires_grad_()])
def test_a_frozen_parameter_cannot_drift_apart_unseen(meddle):
    model = nn.Linear(30, 30)
    before = model.weight.requires_grad_(False).clone()
    with pytest.raises(DflcError, match="changed or unfroze 'weight'"):
        update_of(TorchTask(model, lambda model, _: meddle(model.weight)), ["weight"])
    assert model.weight.equal(before)


def test_a_part_in_evaluation_mode_stays_in_it():
    model = nn.Sequential(nn.BatchNorm1d(2).eval(), nn.BatchNorm1d(2))
    task = TorchTask(model, lambda model, _: model(torch.randn(4, 2)))
    task.evaluate()
    buffers = update_of(task).buffers
    assert (buffers["0.num_batches_tracked"], buffers["1.num_batches_tracked"]) == (0, 1)


class Client:
    def __init__(self, bias=-1.0, examples=1):
        self.arrays = [np.zeros((2, 2), np.float16), np.full(1, bias), np.ones(3), np.array(7)]
        self.examples = examples

    def get_parameters(self, config):
        return self.arrays

    def fit(self, parameters, config):
        for array in parameters:
            array += config["server_round"]
        return parameters, self.examples, {}


@pytest.mark.parametrize("examples", [0, 1])
def test_a_client_s_counters_and_variances_are_buffers(examples):
    parameters, buffers = update_of(FlowerTask(Client(examples=examples), SITE))
    assert {name: a.max() for name, a in parameters.items()} == {"0000": examples, "0001": examples}
    assert {name: a.max() - examples for name, a in buffers.items()} == {"0002": 1, "0003": 7}


def test_a_bias_that_starts_positive_at_one_site_is_still_a_parameter():
    agreed, task = FlowerTask(Client(), SITE).structure, FlowerTask(Client(bias=1.0), SITE)
    assert task.structure != agreed
    task.join(agreed, {})
    assert task.structure == agreed


def test_a_simulated_task_has_its_own_arguments_and_folder_and_no_thread_to_wait_for(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "script.py").write_text(
        "import argparse, os, threading, torch, dflc_node\n"
        "def train(model, turn):\n"
        "    argparse.ArgumentParser().parse_args()\n"
        "    assert os.getcwd().endswith('data')\n"
        "def make(site):\n"
        "    argparse.ArgumentParser().parse_args()\n"
        "    os.chdir('data')\n"
        "    assert threading.Thread().daemon\n"
        "    return dflc_node.TorchTask(torch.nn.Linear(1, 1), train)\n"
    )
    (row,) = run(Trial("script.py:make", rounds=1))
    assert (row["failed_updates"], Path.cwd()) == (0, tmp_path)
