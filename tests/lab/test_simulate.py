"""`simulate` from Python gives the same rows wherever its runs go."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pandas
import psutil
import pytest
import torch
from distributed import Client, LocalCluster

from dflc_node import DflcError, TorchTask, simulate
from dflc_node.lab.parallel import in_parallel
from dflc_node.lab.simulation import sweep
from dflc_node.lab.simulation.trial import Trial
from tests.system.harness import gone, until

SMALL = {"task": "synthetic", "settings": {"task.megabytes": 0.01}, "rounds": 4}


def noisy_task():
    """It draws on torch's global generator, and keeps state outside the function."""
    calls = []

    def make(site):
        def train(model, turn):
            calls.append(turn.round)
            for _ in range(20):
                model.weight.data += 0.01 * len(calls) + 0.01 * torch.randn(2, 4)

        return TorchTask(torch.nn.Linear(4, 2), train, lambda _: {"calls": len(calls)})

    return make


def test_threads_and_dask_give_the_serial_rows(tmp_path):
    choices = {"task": noisy_task(), "attacks": ["none", "alie"], "seeds": range(2), "rounds": 5}
    generator, before = torch.get_rng_state(), set(psutil.Process().children())
    serial = simulate(**choices, jobs=1)
    assert len({row["model"] for row in serial}) == 4
    assert {row["calls"] for row in serial} == {5}

    with ThreadPoolExecutor(2) as threads:
        assert simulate(**choices, executor=threads) == serial
        assert threads.submit(int).result() == 0
    assert torch.get_rng_state().equal(generator)
    assert set(psutil.Process().children()) <= before

    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, **local) as dask, Client(dask) as client:
        assert simulate(**choices, executor=client.get_executor()) == serial
        (pid,) = client.run(os.getpid).values()
        (worker,) = psutil.Process(pid).children()
        until(lambda: gone(worker))


def test_the_rows_are_those_of_the_command():
    rows = simulate(
        **SMALL, rules=["d2ts", "mean"], attacks="ipm", nodes=7, attackers=1, missing="fixed",
        every=2, sites={0: {"train_seed": 9}}, jobs=1,
    )  # fmt: skip
    common = {"attackers": 1, "missing": "fixed", "every": 2, "sites": ((0, "train_seed=9"),)}
    trials = [
        Trial("synthetic", ("task.megabytes=0.01",), 7, 4, rule, "ipm", **common)
        for rule in ("d2ts", "mean")
    ]
    assert rows == [row for each in sweep.compared(trials, 1) for row in each]
    assert list(pandas.DataFrame(rows)["round"]) == [2, 4, 2, 4]


def test_an_interrupt_kills_the_runs_and_leaves_the_executor_free():
    before, workers = set(psutil.Process().children()), set()

    def interrupt(*_):
        until(lambda: set(psutil.Process().children()) - before)
        workers.update(set(psutil.Process().children()) - before)
        raise KeyboardInterrupt

    with ThreadPoolExecutor(1) as threads:
        with patch("concurrent.futures.Future.result", interrupt), pytest.raises(KeyboardInterrupt):
            simulate(**SMALL | {"rounds": 10**9}, seeds=range(9), executor=threads)
        assert all(map(gone, workers))
        assert threads.submit(int).result() == 0


def test_no_busy_worker_outlives_a_killed_caller():
    script = (
        "import time; from dflc_node.cluster.worker import Surroundings, Worker\n"
        "work = lambda: print(flush=True) or time.sleep(600)\n"
        "Worker(Surroundings.here()).call(work)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as python:
        python.stdout.readline()
        (worker,) = psutil.Process(python.pid).children()
        python.kill()
    until(lambda: gone(worker))


@pytest.mark.parametrize(
    ("end", "value", "cause"),
    [(signal.raise_signal, signal.SIGKILL, "was killed"), (sys.exit, 3, "exited with status 3")],
)
def test_a_worker_that_dies_is_reported(end, value, cause):
    with pytest.raises(DflcError, match=cause):
        list(in_parallel(end, [value, value], 2))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"rules": []}, "no rule is given"),
        ({"rules": ["best"]}, "no rule 'best'"),
        ({"attacks": [None]}, "attacks cannot hold None"),
        ({"seeds": "0-3"}, "a seed cannot be '0-3'"),
        ({"rounds": 0}, "rounds cannot be 0"),
        ({"sites": {7: {"threads": 1}}}, "no node 7"),
        ({"executor": "dask"}, "concurrent.futures"),
        ({"executor": ThreadPoolExecutor(), "jobs": 2}, "only one of"),
    ],
)
def test_a_mistake_is_refused_before_any_run(arguments, cause):
    with pytest.raises(DflcError, match=cause):
        simulate(**SMALL | arguments)
