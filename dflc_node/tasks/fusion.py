"""The decision-fusion network on generated reports. Each site sees only some kinds of attack."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from dflc_node.tasks.pytorch import TorchTask
from dflc_node.tasks.task import Site, Turn
from fusion_models import Scenario, bayes, bit_error_rate, generate, majority, table_rows
from fusion_models.networks import PaperNetwork
from fusion_models.scenarios import attack_families

BATCH = 128
LEARNING_RATE = 2e-3
WINDOWS_PER_ROW = 250
_BAYES_WORK = 2**19  # sequences x sensors squared, beyond which the limit would take minutes


def site_scenarios(site: Site) -> list[Scenario]:
    """The families of attack are dealt out in turn, at least two to a site."""
    families = list(attack_families(site.options["sensors"], site.options["window"]).values())
    dealt = range(site.index, max(len(families), 2 * site.count), site.count)
    return [scenario for place in dealt for scenario in families[place % len(families)]]


class Benchmark:
    """The eight rows of the paper's tables: the same windows on every node and in every run."""

    def __init__(self, sensors: int, window: int, device: str) -> None:
        rows = list(table_rows(sensors, window).values())
        drawn = [generate(row, WINDOWS_PER_ROW, seed) for seed, row in enumerate(rows)]
        reports = np.concatenate([windows.reports for windows in drawn])
        self._reports = torch.from_numpy(reports).to(device)
        self._states = np.concatenate([windows.states for windows in drawn])
        self._baselines = {"majority_ber": bit_error_rate(majority(reports), self._states)}
        if 2**window * sensors**2 <= _BAYES_WORK:
            best = [bayes(row, windows.reports) for row, windows in zip(rows, drawn, strict=True)]
            self._baselines["bayes_ber"] = bit_error_rate(np.concatenate(best), self._states)

    def __call__(self, model: nn.Module) -> dict[str, float]:
        decided = torch.cat([model(part) for part in self._reports.split(512)]) > 0.5
        return {"ber": bit_error_rate(decided.numpy(force=True), self._states), **self._baselines}


def make(site: Site) -> TorchTask:
    torch.set_num_threads(site.threads)
    torch.manual_seed(site.seed)
    sensors, window = site.options["sensors"], site.options["window"]
    network = PaperNetwork(sensors, window).to(site.device)
    # Little momentum: each round starts from the agreed model, not from where this site left off.
    optimizer = torch.optim.Adam(network.parameters(), betas=(0.5, 0.999), fused=True)
    scenarios = site_scenarios(site)

    def train(model: nn.Module, turn: Turn) -> None:
        rng = np.random.default_rng([site.seed, site.index, turn.round])
        optimizer.param_groups[0]["lr"] = LEARNING_RATE / (1 + turn.round / 10)
        for _ in range(site.options["steps"]):
            reports, states = _batch(scenarios, rng)
            optimizer.zero_grad()
            guess = model(reports.to(site.device))
            nn.functional.mse_loss(guess, states.to(guess)).backward()
            optimizer.step()
            if turn.expired():
                break

    return TorchTask(network, train, Benchmark(sensors, window, site.device))


def _batch(scenarios: Sequence[Scenario], rng: np.random.Generator) -> tuple[torch.Tensor, ...]:
    counts = np.bincount(rng.integers(len(scenarios), size=BATCH), minlength=len(scenarios))
    drawn = [generate(s, count, rng) for s, count in zip(scenarios, counts, strict=True)]
    reports, states, _ = zip(*drawn, strict=True)
    return torch.from_numpy(np.concatenate(reports)), torch.from_numpy(np.concatenate(states))
