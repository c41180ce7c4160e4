"""DP-SGD in the built-in tasks."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from dflc_node import Site, Turn
from dflc_node.lab.simulation.run import run
from dflc_node.lab.simulation.trial import Trial
from dflc_node.node.rounds.publishing import Publisher
from dflc_node.tasks.builtin.descent import PrivateGradient
from dflc_node.tasks.builtin.perceptron import _clipping
from dflc_node.tasks.builtin.privacy import Budget


def gradient(inputs, noise):
    model = nn.Linear(inputs.shape[1], 1, bias=False)
    budget = SimpleNamespace(noise=noise, batch=2)
    PrivateGradient(model, lambda x, _: model(x).sum(), budget).fill(
        inputs, torch.zeros(len(inputs))
    )
    return model.weight.grad[0]


def test_each_example_is_clipped_and_even_an_empty_batch_gets_noise():
    assert gradient(torch.tensor([[300, 400], [0.2, 0]]), 0).tolist() == pytest.approx([0.4, 0.4])
    assert gradient(torch.zeros(0, 20_000), 3).std().item() == pytest.approx(1.5, rel=0.05)


def test_the_perceptron_clips_the_gradient_of_weights_and_biases_together():
    errors, inputs = np.array([[3.0, 4.0]]), np.array([[2.0, 2.0]])
    length = np.linalg.norm([*np.outer(errors, inputs).ravel(), *errors[0]])
    assert _clipping((errors, inputs)).item() == pytest.approx(1 / length)


def test_a_round_that_is_cut_short_is_paid_in_full_and_other_settings_do_not_reset_the_count():
    def budget(**options):
        options = {"epsilon": 2, "delta": 1e-5, "private_rounds": 2} | options
        return Budget(Site(0, 1, "cpu", 0, options), 1000, 50, 5)

    first, later = budget(), budget(private_rounds=1)
    for round in (1, 2):
        assert len(list(first.draw(Turn(round, lambda: True))[1])) == 1
    later.load_state_dict(first.state_dict())
    assert (len(later.draw(Turn(3))[0]), later.spent) == (0, pytest.approx(2, abs=0.03))


def test_a_private_site_shares_only_what_is_public():
    measured = {"accuracy": 0.9, "epsilon": 2.0}
    assert Publisher(["accuracy", "epsilon"], ["epsilon"]).figures(measured) == (None, 2.0)


@pytest.mark.parametrize("network", ["small", "equivariant"])
def test_the_fusion_networks_without_batch_norm_train_privately(network):
    settings = f"task.network={network}", "task.sensors=5", "site.steps=2", "site.epsilon=3"
    (row,) = run(Trial("fusion", settings, nodes=1, rounds=2))
    assert (row["rounds_moved"], 0 < row["epsilon"] < 3) == (2, True)
