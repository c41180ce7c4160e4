"""Points of accuracy lost against the oracle: the default rule, BALANCE, and ByzFL's aggregators.

`pip install byzfl`, and what differences.py needs. Baselines are tuned on seed 0, for each setting
apart. On the test seeds they face only the attacks that hurt them most there, so their worst case
is a lower bound. Attackers always lie in their reports.
"""

from dataclasses import replace
from functools import partial

from benchmarks import sweeps
from benchmarks.theirs import THEIRS, Pipeline, run
from dflc_node.lab.parallel import in_parallel
from dflc_node.lab.simulation import sweep

SEARCHES = ["adaptive-ipm", "adaptive-alie", "adaptive-mimic", "label-flip+adaptive"]
GROUPS = {
    "plain": [
        *("label-flip", "free-ride", "noise", "sign-flip", "scale", "mimic", "alie", "ipm"),
        *("min-max", "replay", "replay+late"),
    ],
    "adaptive": [*SEARCHES, *(f"{attack}:trust=0.9" for attack in SEARCHES)],
    "byzfl": THEIRS[1:],  # the first is `ipm:factor=1`
    "steering": ["ascend", "retreat", "drag", "retreat+square+pad", "ascend+bank"],
    "strongest": [
        "decay",
        "ascend+adaptive",
        "ascend+ride",
        "ascend+late",
        "retreat+ride",
        "drag+pad",
    ],
}
BACKDOORS = ["backdoor", "backdoor:from=15", "backdoor+decoy", "backdoor+decoy:rank=1"]
PROBES = ["ascend+adaptive", "ascend:factor=0.5", "retreat+adaptive", "adaptive-alie"]
BALANCE = [f"balance:gamma={gamma},alpha=0.1" for gamma in (0.05, 0.1, 0.3)]
PIPELINES = ["ARC NNM TrMean", "ARC NNM GeometricMedian", "CAF", "ARC CAF"]


measure = partial(sweeps.measure, compared=partial(sweep.compared_by, partial(in_parallel, run)))


def lying(setting, attacks):
    return {attack: replace(setting, attack=f"{attack}+false-reports") for attack in attacks}


def attacks(settings, asked):
    names = [attack for group in asked.groups for attack in GROUPS[group]]
    rows = {title: lying(setting, names) for title, setting in settings.items()}
    for title, row in sweeps.table(rows, sweeps.seeds(asked), "lost", measure).items():
        ranked = sorted(row, key=row.get, reverse=True)
        print(title, *(f"{attack} {row[attack]:.1f}" for attack in ranked), sep="  ", flush=True)


def backdoors(settings, asked):
    rows = {title: lying(setting, BACKDOORS) for title, setting in settings.items()}
    for title, row in sweeps.table(rows, sweeps.seeds(asked), "backdoor_success", measure).items():
        print(title, *(f"{attack} {found:.0f}%" for attack, found in row.items()), sep="  ")


def baselines(settings, asked):
    families = {}
    for title, setting in settings.items():
        servers = {names: Pipeline(names, (setting.nodes - 1) // 3) for names in PIPELINES}
        families[title, "BALANCE"] = [replace(setting, rule=rule) for rule in BALANCE]
        families[title, "ByzFL"] = [replace(setting, rule=n, server=s) for n, s in servers.items()]
    probed = {t: lying(t, PROBES) for family in families.values() for t in family}
    lost, rows = sweeps.table(probed, [0], "lost", measure), {}
    for key, family in families.items():
        best = min(family, key=lambda each: max(lost[each].values()))
        rows[*key, best.rule] = lying(best, sorted(PROBES, key=lost[best].get)[-2:])
    for key, row in sweeps.table(rows, sweeps.seeds(asked), "lost", measure).items():
        print(*key, f"at least {max(row.values()):.1f} ({max(row, key=row.get)})", sep="  ")


def main():
    parts = {part.__name__: part for part in (attacks, backdoors, baselines)}
    parser = sweeps.arguments(__doc__, tasks=["mlp"])
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--partitions", nargs="+", default=["iid", "dirichlet:0.5"])
    asked = parser.parse_args()
    settings = {
        f"{title}, {partition}": replace(setting, partition=partition)
        for title, setting in sweeps.settings(asked)
        for partition in asked.partitions
    }
    for name in asked.parts:
        parts[name](settings, asked)


if __name__ == "__main__":
    main()
