"""Points of accuracy lost against the oracle: the default rule, BALANCE, and ByzFL's aggregators.

`pip install byzfl` first. Baselines are tuned on seed 0, for each setting apart. On the test seeds
they face only the attacks that hurt them most there, so their worst case is a lower bound.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import product
from statistics import fmean

from dflc_node.byzantine.catalogue import AGAINST_THE_MODEL, Kind
from dflc_node.byzantine.crafted import Crafted
from dflc_node.lab.simulation import sweep, trial
from dflc_node.lab.simulation.adaptive import Adaptive
from dflc_node.lab.simulation.trial import Trial
from tests.conftest import MLP

SEEDS = range(100, 108)
FLAGS = [*AGAINST_THE_MODEL, "backdoor:from=15"]
ADAPTIVE = ["adaptive-ipm", "adaptive-alie", "adaptive-mimic", "label-flip+adaptive"]
ADAPTIVE += [f"{attack}:trust=0.9" for attack in ADAPTIVE]
THEIRS = ["byzfl-sign-flipping", "byzfl-optimal-ipm", "byzfl-optimal-alie"]
PROBES = ["adaptive-alie", "adaptive-ipm", "label-flip", "sign-flip", "alie", "min-max"]
BALANCE = [
    f"balance:gamma={gamma},alpha={alpha}"
    for gamma, alpha in [*product((0.05, 0.1, 0.15, 0.3), (0.1,)), (0.1, 0.5), (0.3, 0.5)]
]
PIPELINES = [
    *("ARC NNM TrMean", "ARC NNM GeometricMedian", "ARC NNM Median", "ARC NNM MultiKrum"),
    *("CAF", "ARC CAF", "MultiKrum", "ARC TrMean", "ARC GeometricMedian"),
]


@dataclass(frozen=True)
class Pipeline:
    """ByzFL's pre-aggregators and aggregator, by their class names."""

    names: str
    faulty: int

    def __call__(self, rows):
        import byzfl

        faulty = min(self.faulty, (len(rows) - 1) // 2)
        special = {"Median": {}, "GeometricMedian": {"nu": 1e-3, "T": 8}}
        for name in self.names.split():
            rows = getattr(byzfl, name)(**special.get(name, {"f": faulty}))(rows.copy())
        return rows.astype("float32")


class SignFlipping(Crafted):
    def craft(self, honest, own):
        import byzfl

        return byzfl.SignFlipping()(honest)


class OptimalIpm(Adaptive):
    """ByzFL's line search, against the very rule that it will meet."""

    name = "Optimal_InnerProductManipulation"

    def craft(self, honest, own):
        import byzfl

        # Its default stride of 10 is far beyond what any rule here lets in.
        search = getattr(byzfl, self.name)(pre_agg_list=[], evals=8, delta=2.0)
        search.agg = self._met
        return search(honest).astype("float32")

    def _met(self, rows):
        return self.foresee(self.wrap(rows[-1].astype("float32"))).step


class OptimalAlie(OptimalIpm):
    name = "Optimal_ALittleIsEnough"


for flag, attack in zip(THEIRS, ("SignFlipping", "OptimalIpm", "OptimalAlie"), strict=True):
    trial.ATTACKS[flag] = Kind(f"{__name__}:{attack}", "")


def measure(trials, seeds, jobs):
    """Each trial's means over the seeds, in points."""
    runs = [replace(each, seed=seed) for each in trials for seed in seeds]
    table = defaultdict(lambda: defaultdict(list))
    for run, (row,) in zip(runs, sweep.compared(runs, jobs), strict=True):
        for name in row.keys() & {"lost", "backdoor_success", "least_honest_trust"}:
            table[replace(run, seed=0)][name].append(100 * row[name])
    return {each: {n: fmean(v) for n, v in found.items()} for each, found in table.items()}


def default_rule(setting, jobs):
    attacks = ["none", *FLAGS, *ADAPTIVE, *THEIRS]
    measured = measure([replace(setting, attack=attack) for attack in attacks], SEEDS, jobs)
    found = {each.attack: figures for each, figures in measured.items()}
    print(f"  no attack {found['none']['lost']:.2f}")
    for title, group in (("flags", FLAGS), ("adaptive", ADAPTIVE), ("ByzFL's", THEIRS)):
        worst = max(group, key=lambda attack: found[attack]["lost"])
        print(f"  worst of the {title} attacks {found[worst]['lost']:.2f} ({worst})")
    for attack in ("backdoor", "backdoor:from=15"):
        print(f"  {attack} succeeds {found[attack]['backdoor_success']:.1f}%")


def baselines(setting, jobs):
    faulty = (setting.nodes - 1) // 3
    for family in (
        [replace(setting, rule=rule) for rule in BALANCE],
        [replace(setting, rule=names, server=Pipeline(names, faulty)) for names in PIPELINES],
    ):
        tuning = measure([replace(t, attack=a) for t in family for a in PROBES], [0], jobs)
        lost = {t: {a: tuning[replace(t, attack=a)]["lost"] for a in PROBES} for t in family}
        for best in sorted(family, key=lambda each: max(lost[each].values()))[:2]:
            hardest = sorted(PROBES, key=lost[best].get)[-2:]
            found = measure([replace(best, attack=attack) for attack in hardest], SEEDS, jobs)
            worst = max(found, key=lambda each: found[each]["lost"])
            print(f"  {best.rule}: at least {found[worst]['lost']:.2f} ({worst.attack})")


def honest_sites(setting, jobs):
    if setting.partition != "iid":
        return
    unusual = {
        "node0 takes three times the steps": replace(setting, sites=((0, "site.steps=30"),)),
        "node0 alone has two classes": replace(setting, partition="lone:2"),
        "Dirichlet 0.1": replace(setting, partition="dirichlet:0.1"),
    }
    for title, found in zip(unusual, measure(unusual.values(), SEEDS, jobs).values(), strict=True):
        print(f"  {title}: {found['lost']:.2f}, least trust {found['least_honest_trust']:.0f}%")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (default_rule, baselines, honest_sites)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--partitions", nargs="+", default=["iid", "dirichlet:0.5"])
    parser.add_argument("--missing", default="none")
    parser.add_argument("--jobs", type=int, default=0)
    asked = parser.parse_args()
    for partition, nodes in product(asked.partitions, (4, 10)):
        print(f"N = {nodes}, {partition}", flush=True)
        setting = Trial(settings=MLP, nodes=nodes, partition=partition, missing=asked.missing)
        for name in asked.parts:
            parts[name](setting, asked.jobs)
