"""DFL-C's experiments on what is learnt, in the simulator."""

from dataclasses import replace
from functools import partial
from itertools import product

from dflc_node.display.tables import Row
from dflc_node.lab.reproduce.experiment import Cell, Chart, Experiment, Scale
from dflc_node.lab.simulation.run import Run, run
from dflc_node.lab.simulation.trial import Trial

_RULES = ("d2ts", "d2ts-paper", "balance", "d-fedavg", "oracle", "centralised")
_MLP, _LENET = ("task.network=mlp",), ("task.network=lenet5",)
_SHORT_LENET = (*_LENET, "site.steps=20", "site.tests=2000")
_CURVES = Chart("round", ("accuracy", "backdoor_success"), "rule", ("attack",))


def attacks(scale: Scale) -> Experiment:
    settings = scale.pick(_MLP, _SHORT_LENET, _LENET)
    common = Trial(settings=settings, nodes=7, rounds=scale.pick(12, 30, 100))
    return _curves(scale, common, range(scale.pick(1, 1, 5)))


def incremental(scale: Scale) -> Experiment:
    settings = (*scale.pick(_MLP, _MLP, _LENET), "task.incremental=0.025")
    common = Trial(settings=settings, nodes=7, rounds=scale.pick(12, 40, 100))
    return _curves(scale, common, _seeds(scale))


def non_iid(scale: Scale) -> Experiment:
    skews = {"IID": "iid", **{f"Dir {a}": f"dirichlet:{a}" for a in (1, 0.5, 0.1)}}
    axes = (7, 10), ("none", "label-flip"), skews, _RULES[:3], _seeds(scale)
    cells = [
        _cell(
            scale,
            replace(_last_round(scale), nodes=n, attack=a, partition=skews[s], rule=r, seed=seed),
            {"partition": s},
        )
        for n, a, s, r, seed in product(*axes)
    ]
    return _experiment(cells, Chart("partition", ("accuracy",), "rule", ("nodes", "attack")))


def sensitivity(scale: Scale) -> Experiment:
    """One constant at a time. The default rule has a kappa, but no alpha or W."""
    kappas = scale.pick((0.05, 1), *[(0.05, 0.2, 0.5, 1)] * 2)
    sweeps = [
        ("d2ts-paper", "alpha", scale.pick((0, 1), *[(0, 0.25, 0.5, 0.75, 1)] * 2)),
        ("d2ts-paper", "window", scale.pick((1, 20), *[(1, 5, 10, 20)] * 2)),
        ("d2ts-paper", "kappa", kappas),
        ("d2ts", "kappa", kappas),
    ]
    common = replace(_last_round(scale), nodes=7, partition="dirichlet:0.5")
    attacks = ("none", "label-flip", "sign-flip", "alie")
    cells = [
        _cell(
            scale,
            replace(common, rule=rule, attack=attack, seed=seed),
            {"varied": f"trust.{name}", "value": value},
            f"trust.{name}={value}",
        )
        for rule, name, values in sweeps
        for value, attack, seed in product(values, attacks, _seeds(scale))
    ]
    return _experiment(cells, Chart("value", ("accuracy",), "attack", ("rule", "varied")))


def _curves(scale: Scale, common: Trial, seeds: range) -> Experiment:
    """Centralised training meets no attacker, so its backdoor success is that of a clean model."""
    cells = []
    for attack, rule, seed in product(("equivocate", "label-flip", "backdoor"), _RULES, seeds):
        met = "none" if rule == "centralised" and attack != "backdoor" else attack
        trial = replace(common, rule=rule, attack=met, seed=seed, every=max(common.rounds // 15, 2))
        cells.append(_cell(scale, trial, {"attack": attack}))
    return _experiment(cells, _CURVES)


def _experiment(cells: list[Cell], chart: Chart) -> Experiment:
    """Setting up one trial finds or fetches the images."""
    return Experiment(cells, chart, check=partial(Run, *cells[0].measure.args))


def _last_round(scale: Scale) -> Trial:
    return Trial(settings=scale.pick(_MLP, _MLP, _LENET), rounds=scale.pick(8, 40, 60))


def _seeds(scale: Scale) -> range:
    return range(scale.pick(1, 3, 5))


def _cell(scale: Scale, trial: Trial, labels: Row, *settings: str) -> Cell:
    trial = replace(trial, settings=(*trial.settings, *scale.settings, *settings))
    trial.check()
    named = {name: getattr(trial, name) for name in ("nodes", "attack", "rule", "seed")}
    return Cell(named | labels, partial(run, trial.as_run()))
