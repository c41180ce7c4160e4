import numpy as np
import pytest
import torch

from fusion_models import FixedCount, Model, Scenario, generate, train
from fusion_models.networks import EquivariantNetwork, PaperNetwork


def test_the_equivariant_network_treats_sensors_alike_and_steps_alike():
    torch.manual_seed(0)
    network, reports = EquivariantNetwork(), (torch.rand(3, 7, 11) > 0.5).float()
    reports[0, 2, :5] = torch.nan
    steps, sensors = torch.randperm(7), torch.randperm(11)
    shuffled = network(reports[:, steps][..., sensors])
    assert torch.allclose(shuffled, network(reports)[:, steps], atol=1e-5)


def test_the_papers_recipe(monkeypatch, tmp_path):
    batches, optimizers, adam = [], [], torch.optim.Adam
    monkeypatch.setattr("fusion_models.networks.HIDDEN", (8,))
    monkeypatch.setattr(
        torch.optim, "Adam", lambda *a, **k: optimizers.append(adam(*a, **k)) or optimizers[0]
    )
    mse = torch.nn.functional.mse_loss
    monkeypatch.setattr(
        torch.nn.functional, "mse_loss", lambda a, b: batches.append(len(a)) or mse(a, b)
    )
    scenario = Scenario(liars=FixedCount(count=1), sensors=5)
    model = train("paper", scenario, samples=600)
    assert isinstance(model.network, PaperNetwork)
    assert batches == [512, 88] * 150
    (group,) = optimizers[0].param_groups
    assert (group["lr"], group["betas"]) == (1e-3, (0.9, 0.999))

    model.save(tmp_path / "model")
    reports = generate(scenario, 9).reports
    loaded = Model.load(tmp_path / "model")
    assert np.array_equal(loaded.probabilities(reports), model.probabilities(reports))
    with pytest.raises(ValueError, match="for 5 sensors and 4 steps"):
        loaded.decide(np.ones((4, 6)))
