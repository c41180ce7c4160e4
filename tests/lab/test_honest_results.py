"""`simulate` reports what every honest site measured, and hides no failure."""

import csv
import os
import random
import sys

import numpy as np
import pytest
import torch

from dflc_node.errors import DflcError
from dflc_node.lab.simulation.run import run
from dflc_node.lab.simulation.summary import watch
from dflc_node.lab.simulation.trial import Trial
from dflc_node.tasks.builtin.perceptron import Perceptron
from dflc_node.tasks.measuring import as_metrics
from tests.conftest import MLP


@pytest.fixture
def trial(tmp_path, monkeypatch):
    """Makes a trial of a task from two expressions: a round's step, and its metrics."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def make(step="0.01", metrics="{'index': site.index}", **choices):
        (tmp_path / "task.py").write_text(
            "import torch\nfrom dflc_node import TorchTask\ndef make(site):\n"
            f"    train = lambda model, turn: model.weight.data.add_({step})\n"
            f"    return TorchTask(torch.nn.Linear(4, 2), train, lambda model: {metrics})"
        )
        return Trial(f"{tmp_path}/task.py:make", **{"rounds": 3} | choices)

    yield make
    random.seed()  # a simulation seeds it, and later tests choose their ports with it


def test_only_numbers_are_metrics_and_any_name_is_text():
    numbers = {"a": torch.tensor(1.0), "b": np.ones(1), os.fsdecode(b"\xe9"): 1, b"\xe9": True}
    others = ["0.5", np.str_("1"), b"1", None, [1], torch.ones(2), np.ones(2), 1j, 10**400, {}]
    found = as_metrics(dict(enumerate(others)) | numbers)
    assert found == {"a": 1, "b": 1, "\\udce9": 1, "\\xe9": 1}


def test_each_honest_site_is_measured_by_its_own_task(trial):
    metrics = "{'index': site.index, 'text': 'north'} | ({'rare': 5} if site.index == 2 else {})"
    (row,) = run(trial(metrics=metrics))
    assert (row["index"], row["spread"], row["rare"], "text" in row) == (1.5, 3, 5, False)
    assert run(trial(attack="scale"))[0]["index"] == 1


def test_a_built_in_task_is_measured_once_and_again_for_a_site_set_apart(monkeypatch):
    values = iter([1, 5])
    monkeypatch.setattr(Perceptron, "evaluate", lambda _: {"accuracy": next(values)})
    assert run(Trial(settings=MLP, rounds=1, sites=((3, "site.tests=9"),)))[0]["accuracy"] == 2


@pytest.mark.parametrize(("bad", "cause"), [("torch.nan", "NaN"), ("1 / 0", "ZeroDivisionError")])
def test_failed_updates_are_counted_and_told(trial, tmp_path, capsys, bad, cause):
    watch([trial(f"{bad} if turn.round == 2 else 0.01")], 1, out := tmp_path / "runs.csv")
    (row,) = csv.DictReader(out.read_text().splitlines())
    assert (row["failed_updates"], row["rounds_moved"]) == ("4", "2")
    told = capsys.readouterr().out
    assert "4 updates failed" in told and cause in told


@pytest.mark.parametrize("rule", ["d2ts", "d-fedavg", "centralised"])
@pytest.mark.parametrize("step", ["torch.nan", "0"])
def test_a_sweep_that_trained_nothing_fails(trial, step, rule):
    with pytest.raises(DflcError, match="no run trained anything"):
        watch([trial(step, rule=rule)], 1, None)


def test_a_task_that_keeps_raising_ends_the_run_with_its_traceback(trial):
    with pytest.raises(DflcError, match="5 rounds running: ZeroDivisionError") as raised:
        run(trial("1 / 0", rounds=9))
    assert "task.py" in raised.value.__notes__[0]


def test_huge_metrics_have_a_mean(trial, capsys):
    metrics = "{'both': 1.5e308 * (1 if site.index < 2 else -1), 'loss': 1.5e308}"
    watch([trial(metrics=metrics, seed=seed) for seed in (0, 1)], 1, None)
    assert capsys.readouterr().out.split()[-4:-2] == ["0.0000", "1.5e+308"]
