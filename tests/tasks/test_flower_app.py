"""What is taken from a ServerApp, and what is refused. Real clusters are in tests/system."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from dflc_node.errors import DflcError
from dflc_node.lab.simulation.run import run
from dflc_node.lab.simulation.trial import Trial
from dflc_node.tasks.flower.arrays import buffers_among, numbered

APPS = Path(__file__).parent / "apps"


@pytest.fixture(autouse=True)
def _own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def last_row(app, *settings):
    return run(Trial(str(APPS / app), settings, rounds=3))[0]


def test_a_server_with_a_loop_of_its_own_has_its_first_message_repeated():
    assert last_row("messages", "task.strategy=loop")["eval_acc"] > 0.9


def test_a_client_gives_the_first_weights_if_the_strategy_has_none():
    assert last_row("older", "task.first=client")["last"] == 17


@pytest.mark.parametrize(
    ("app", "setting", "message"),
    [
        ("older", "task.first=nobody", "gives no first weights"),
        ("messages", "task.strategy=noisy", "adds noise on a trusted server"),
        ("messages", "task.lr=1", "not in the app's run config, which is: num-server-rounds"),
    ],
)
def test_what_cannot_work_is_refused(app, setting, message):
    with pytest.raises(DflcError, match=message):
        last_row(app, setting)


def test_a_missing_component_is_named(tmp_path):
    project = shutil.copytree(APPS / "older", tmp_path / "app") / "pyproject.toml"
    project.write_text(project.read_text().replace("olden.app:server", "olden.gone:server"))
    with pytest.raises(DflcError, match=r"names the serverapp olden\.gone:server"):
        last_row(project.parent)


ONES, ZEROS, MATRIX = np.ones(3), np.zeros(3), np.zeros((3, 3))


@pytest.mark.parametrize(
    ("arrays", "places"),
    [
        ([MATRIX, ZEROS, ONES, ZEROS, ZEROS, ONES, np.array(0), MATRIX], {4, 5}),  # PyTorch
        ([MATRIX, ONES / 2, -ONES, -ONES, 3 * ONES, np.array(9)], {3, 4}),  # and trained
        ([MATRIX, ZEROS, ONES, ZEROS, ZEROS, ONES, MATRIX], {4, 5}),  # Keras
        ([MATRIX, np.triu(np.full((3, 3), -np.inf), 1)], {1}),
    ],
)
def test_statistics_and_masks_are_found_among_arrays_without_names(arrays, places):
    assert set(map(int, buffers_among(numbered(arrays)))) == places
