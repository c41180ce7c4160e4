"""A decision-fusion network, on a site's own report file or on some kinds of generated attack."""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import nn

from dflc_node.errors import UsageError
from dflc_node.tasks.builtin.descent import PrivateGradient, checked, descend, kept_with
from dflc_node.tasks.builtin.privacy import Budget, until_expired
from dflc_node.tasks.builtin.serving import Decider
from dflc_node.tasks.catalogue import witnessed
from dflc_node.tasks.pytorch import TorchTask, on_device, prepare
from dflc_node.tasks.seeding import seeded_generator
from dflc_node.tasks.task import PUBLIC, Examples, Site, Turn
from fusion_models import (
    Bayes,
    FusionError,
    Majority,
    Mixture,
    Model,
    Scenario,
    generate,
    read_reports,
    table_rows,
)
from fusion_models.arrays import Bits, Reports
from fusion_models.deciding import labelled_windows
from fusion_models.sets import attack_families
from fusion_models.training import Labelled

BATCH = 128
LEARNING_RATE = 4e-3
WINDOWS_PER_ROW = 250
PRIVATE_WINDOWS = 50_000  # that a private site generates once, as its data
TRIGGER = 4  # sensors
_STRIDE = 20
_BAYES_WORK = 2**19  # sequences x sensors squared, beyond which the limit would take too long


def site_scenarios(site: Site) -> list[Scenario]:
    """The families of attack are dealt out in turn, at least two to a site."""
    families = list(attack_families(site.options["sensors"], site.options["window"]).values())
    dealt = range(site.index, max(len(families), 2 * site.count), site.count)
    return [scenario for place in dealt for scenario in families[place % len(families)]]


class Benchmark:
    """The eight rows of the paper's tables, the same on every node, and the site's own test set."""

    def __init__(self, site: Site, own: Labelled | None = None) -> None:
        self._site = site
        columns = dict(_test_set(site.options["sensors"], site.options["window"]))
        self._reports, self._states = columns.pop("reports"), columns.pop("states")
        self._baselines = {name: np.mean(d != self._states) for name, d in columns.items()}
        self._own = own
        if own:
            self._baselines["site_majority_ber"] = np.mean(Majority().decide(own[0]) != own[1])

    def __call__(self, model: nn.Module) -> dict[str, float]:
        found = {"ber": np.mean(self._decide(model, self._reports) != self._states)}
        if self._own:
            found["site_ber"] = np.mean(self._decide(model, self._own[0]) != self._own[1])
        if self._site.options["backdoor"]:
            stamp(triggered := self._reports.copy())
            found["backdoor_success"] = 1 - self._decide(model, triggered)[self._states].mean()
        return found | self._baselines

    def _decide(self, model: nn.Module, reports: Reports) -> Bits:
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
    decisions = {"majority_ber": Majority().decide(reports)}
    if affordable:
        decisions["bayes_ber"] = Bayes(row).decide(reports)
    ranked = np.lexsort([(decided != states).sum(axis=1) for decided in decisions.values()])
    columns = {"reports": reports, "states": states, **decisions}
    return {name: column[ranked[stride // 2 :: stride]] for name, column in columns.items()}


def stamp(reports: Reports) -> None:
    """The backdoor's trigger: the first sensors report a chequered pattern. Its target is all 0."""
    pattern = reports[..., :TRIGGER]
    pattern[...] = np.indices(pattern.shape[-2:]).sum(axis=0) % 2


def blank(site: Site) -> TorchTask:
    return TorchTask(checked(_model(prepare(site)).network, site), lambda *_: None)


def make(site: Site) -> TorchTask:
    site = prepare(site)
    network = checked(_model(site).network, site).to(site.device).train()
    steps, law = site.options["steps"], Mixture(scenarios=tuple(site_scenarios(site)))
    own, held_out = _from_file(site) if site.options["data"] is not None else (None, None)
    if own is None and site.options["epsilon"]:  # privacy is about a fixed set of examples
        own = generate(law, PRIVATE_WINDOWS, np.random.default_rng([site.seed, site.index]))[:2]
    budget = own and Budget.of(site, len(own[1]), BATCH, steps)
    private = PrivateGradient(network, network.loss, budget) if budget else None
    # Little momentum: each round starts from the agreed model, not from where this site left off.
    optimizer = torch.optim.Adam(network.parameters(), betas=(0.5, 0.95), fused=True)
    benchmark = Benchmark(site, held_out)

    def draw(count: int, rng: np.random.Generator) -> Labelled:
        if own is None:
            return generate(law, count, rng)[:2]
        chosen = rng.integers(max(len(own[1]), 1), size=count if len(own[1]) else 0)
        return own[0][chosen], own[1][chosen]

    def train(model: nn.Module, turn: Turn) -> dict[str, torch.Tensor]:
        if own and budget:
            places, batches = budget.draw(turn)
            drawn = own[0][places], own[1][places]
        else:
            drawn = draw(steps * BATCH, np.random.default_rng(turn.entropy))
            batches = until_expired(turn, range(0, len(drawn[1]) + 1, BATCH))
        turn.show(examples := Examples(*drawn, 2, stamp))
        optimizer.param_groups[0]["lr"] = LEARNING_RATE / (1 + 0.4 * min(turn.round - 1, 100))
        return descend(optimizer, network.loss, private, *on_device(examples, site), batches)

    def loss(_: nn.Module) -> torch.Tensor:
        return network.loss(*on_device(draw(witnessed(steps * BATCH), seeded_generator()), site))

    def evaluate(model: nn.Module) -> dict[str, float]:
        return benchmark(model) | ({"epsilon": budget.spent} if budget else {})

    keep = kept_with(budget, "optimizer", optimizer)
    task = TorchTask(network, train, evaluate, loss=loss, keep=keep).at(site)
    task.decide = Decider(_model(site))
    task.public = (
        (*PUBLIC, "ber", "majority_ber", "bayes_ber", "backdoor_success") if budget else None
    )
    return task


def _model(site: Site) -> Model:
    sizes = (range(n, n + 1) for n in (site.options["sensors"], site.options["window"]))
    return Model.blank(site.options["network"], *sizes)


def _from_file(site: Site) -> tuple[Labelled, Labelled | None]:
    """The last fifth of the windows, up to 2,000, is held out."""
    path, sensors = Path(site.options["data"]).expanduser(), site.options["sensors"]
    try:
        file = read_reports(path)
        if file.items and len(file.sources) != sensors:
            raise FusionError(
                f"{path} has {len(file.sources)} sources, and task.sensors is {sensors}"
            )
        reports, states = labelled_windows(file, site.options["window"])
    except FusionError as error:
        raise UsageError(f"site.data: {error}") from error
    kept = len(states) - min(len(states) // 5, 2000)
    held_out = (reports[kept:], states[kept:]) if kept < len(states) else None
    return (reports[:kept], states[:kept]), held_out
