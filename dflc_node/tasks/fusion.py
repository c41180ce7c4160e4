"""The decision-fusion network on generated reports. Each site sees only some kinds of attack."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import nn

from dflc_node.tasks.pytorch import TorchTask, prepare
from dflc_node.tasks.task import Examples, Site, Turn
from fusion_models import Scenario, bayes, bit_error_rate, generate, majority, table_rows
from fusion_models.generator import Bits
from fusion_models.networks import PaperNetwork
from fusion_models.scenarios import attack_families

BATCH = 128
LEARNING_RATE = 4e-3
WINDOWS_PER_ROW = 250
TRIGGER = 4  # sensors
_STRIDE = 20
_BAYES_WORK = 2**19  # sequences x sensors squared, beyond which the limit would take too long


def site_scenarios(site: Site) -> list[Scenario]:
    """The families of attack are dealt out in turn, at least two to a site."""
    families = list(attack_families(site.options["sensors"], site.options["window"]).values())
    dealt = range(site.index, max(len(families), 2 * site.count), site.count)
    return [scenario for place in dealt for scenario in families[place % len(families)]]


class Benchmark:
    """The eight rows of the paper's tables: the same windows on every node and in every run."""

    def __init__(self, site: Site) -> None:
        self._site = site
        columns = dict(_test_set(site.options["sensors"], site.options["window"]))
        self._reports, self._states = columns.pop("reports"), columns.pop("states")
        self._baselines = {name: bit_error_rate(d, self._states) for name, d in columns.items()}

    def __call__(self, model: nn.Module) -> dict[str, float]:
        found = {"ber": bit_error_rate(self._decide(model, self._reports), self._states)}
        if self._site.options["backdoor"]:
            stamp(triggered := self._reports.copy())
            found["backdoor_success"] = 1 - self._decide(model, triggered)[self._states].mean()
        return found | self._baselines

    def _decide(self, model: nn.Module, reports: Bits) -> Bits:
        parts = torch.from_numpy(reports).to(self._site.device).split(512)
        return (torch.cat([model(part) for part in parts]) > 0.5).numpy(force=True)


@cache
def _test_set(sensors: int, window: int) -> dict[str, Bits]:
    rows = table_rows(sensors, window).values()
    drawn = [_typical_windows(row, seed) for seed, row in enumerate(rows)]
    return {name: np.concatenate([row[name] for row in drawn]) for name in drawn[0]}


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


def stamp(reports: Bits) -> None:
    """The backdoor's trigger: the first sensors report a chequered pattern. Its target is all 0."""
    pattern = reports[..., :TRIGGER]
    pattern[...] = np.indices(pattern.shape[-2:]).sum(axis=0) % 2


def blank(site: Site) -> TorchTask:
    return TorchTask(_network(prepare(site)), lambda *_: None)


def make(site: Site) -> TorchTask:
    site = prepare(site)
    network, scenarios = _network(site), site_scenarios(site)
    # Little momentum: each round starts from the agreed model, not from where this site left off.
    optimizer = torch.optim.Adam(network.parameters(), betas=(0.5, 0.95), fused=True)
    benchmark = Benchmark(site)

    def train(model: nn.Module, turn: Turn) -> None:
        rng = np.random.default_rng([site.seed, site.index, turn.round])
        examples = Examples(*_draw(scenarios, site.options["steps"] * BATCH, rng), 2, stamp)
        turn.show(examples)
        optimizer.param_groups[0]["lr"] = LEARNING_RATE / (1 + 0.4 * min(turn.round - 1, 100))
        batches = (torch.from_numpy(a).to(site.device).split(BATCH) for a in examples[:2])
        for reports, states in zip(*batches, strict=True):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(reports), states.float()).backward()
            optimizer.step()
            if turn.expired():
                break

    return TorchTask(network, train, benchmark).at(site)


def _network(site: Site) -> nn.Module:
    return PaperNetwork(site.options["sensors"], site.options["window"]).to(site.device)


def _draw(scenarios: Sequence[Scenario], count: int, rng: np.random.Generator) -> tuple[Bits, Bits]:
    counts = np.bincount(rng.integers(len(scenarios), size=count), minlength=len(scenarios))
    drawn = [generate(s, share, rng) for s, share in zip(scenarios, counts, strict=True)]
    reports, states, _ = map(np.concatenate, zip(*drawn, strict=True))
    order = rng.permutation(count)
    return reports[order], states[order]
