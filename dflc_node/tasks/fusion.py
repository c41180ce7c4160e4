"""The decision-fusion network on generated reports. Each site sees only some kinds of attack."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import nn

from dflc_node.tasks.pytorch import TorchTask, prepare
from dflc_node.tasks.task import Site, Turn
from fusion_models import Scenario, bayes, bit_error_rate, generate, majority, table_rows
from fusion_models.generator import Bits
from fusion_models.networks import PaperNetwork
from fusion_models.scenarios import attack_families

BATCH = 128
LEARNING_RATE = 4e-3
WINDOWS_PER_ROW = 250
_STRIDE = 20
_BAYES_WORK = 2**19  # sequences x sensors squared, beyond which the limit would take too long


def site_scenarios(site: Site) -> list[Scenario]:
    """The families of attack are dealt out in turn, at least two to a site."""
    families = list(attack_families(site.options["sensors"], site.options["window"]).values())
    dealt = range(site.index, max(len(families), 2 * site.count), site.count)
    return [scenario for place in dealt for scenario in families[place % len(families)]]


class Benchmark:
    """The eight rows of the paper's tables: the same windows on every node and in every run."""

    def __init__(self, sensors: int, window: int, device: str) -> None:
        rows = table_rows(sensors, window).values()
        drawn = [_typical_windows(row, seed) for seed, row in enumerate(rows)]
        columns = {name: np.concatenate([row[name] for row in drawn]) for name in drawn[0]}
        self._reports = torch.from_numpy(columns.pop("reports")).to(device)
        self._states = columns.pop("states")
        self._baselines = {name: bit_error_rate(d, self._states) for name, d in columns.items()}

    def __call__(self, model: nn.Module) -> dict[str, float]:
        decided = torch.cat([model(part) for part in self._reports.split(512)]) > 0.5
        return {"ber": bit_error_rate(decided.numpy(force=True), self._states), **self._baselines}


def _typical_windows(row: Scenario, seed: int) -> dict[str, Bits]:
    """A stratified sample, with the baselines' decisions.

    Many windows are ranked by how hard they are, and taken at even steps. A plain sample this
    small would miss the true error rates by about 0.005.
    """
    affordable = _BAYES_WORK // (2**row.window * row.sensors**2)
    stride = min(affordable, _STRIDE) or 1
    reports, states, _ = generate(row, WINDOWS_PER_ROW * stride, seed)
    decisions = {"majority_ber": majority(reports)}
    if affordable:
        decisions["bayes_ber"] = bayes(row, reports)
    ranked = np.lexsort([(decided != states).sum(axis=1) for decided in decisions.values()])
    columns = {"reports": reports, "states": states, **decisions}
    return {name: column[ranked[stride // 2 :: stride]] for name, column in columns.items()}


def make(site: Site) -> TorchTask:
    prepare(site)
    sensors, window = site.options["sensors"], site.options["window"]
    network = PaperNetwork(sensors, window).to(site.device)
    # Little momentum: each round starts from the agreed model, not from where this site left off.
    adam = cache(lambda: torch.optim.Adam(network.parameters(), betas=(0.5, 0.95), fused=True))
    benchmark = cache(lambda: Benchmark(sensors, window, site.device))  # `init` needs neither
    scenarios = site_scenarios(site)

    def train(model: nn.Module, turn: Turn) -> None:
        rng, optimizer = np.random.default_rng([site.seed, site.index, turn.round]), adam()
        optimizer.param_groups[0]["lr"] = LEARNING_RATE / (1 + 0.4 * min(turn.round - 1, 100))
        for _ in range(site.options["steps"]):
            reports, states = _batch(scenarios, rng)
            optimizer.zero_grad()
            guess = model(reports.to(site.device))
            nn.functional.mse_loss(guess, states.to(guess)).backward()
            optimizer.step()
            if turn.expired():
                break

    return TorchTask(network, train, lambda model: benchmark()(model))


def _batch(scenarios: Sequence[Scenario], rng: np.random.Generator) -> tuple[torch.Tensor, ...]:
    counts = np.bincount(rng.integers(len(scenarios), size=BATCH), minlength=len(scenarios))
    drawn = [generate(s, count, rng) for s, count in zip(scenarios, counts, strict=True)]
    reports, states, _ = zip(*drawn, strict=True)
    return torch.from_numpy(np.concatenate(reports)), torch.from_numpy(np.concatenate(states))
