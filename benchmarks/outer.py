"""Rounds to a target accuracy on skewed data, under each optimizer on the aggregate.

The target is what the default reaches, with no attacker, after three quarters of the rounds.
"""

from dataclasses import replace
from statistics import fmean

from benchmarks import sweeps
from dflc_node.lab.parallel import in_parallel
from dflc_node.lab.simulation.run import run
from dflc_node.lab.simulation.trial import Trial

RULES, ATTACKS = ("none", "momentum", "adam"), ("none", "sign-flip", "alie")
TASKS = {
    "mlp": (replace(sweeps.TASKS["mlp"], partition="dirichlet:0.5"), range(100, 104)),
    "fusion": (Trial("fusion", ("site.steps=8",), rounds=12), [100]),  # its sites always differ
}


def curve(trial):
    return [row.get("accuracy") or 1 - row["ber"] for row in run(replace(trial, every=1))]


if __name__ == "__main__":
    for task, (setting, seeds) in TASKS.items():
        cases = [(attack, rule) for attack in ATTACKS for rule in RULES]
        trials = [
            sweeps.having(replace(setting, attack=attack, seed=seed), f"outer.rule={rule}")
            for attack, rule in cases
            for seed in seeds
        ]
        curves = in_parallel(curve, trials)
        means = {c: [*map(fmean, zip(*(next(curves) for _ in seeds), strict=True))] for c in cases}
        target = means["none", "none"][setting.rounds * 3 // 4 - 1]
        for (attack, rule), mean in means.items():
            reached = next((round for round, at in enumerate(mean, 1) if at >= target), "never")
            print(
                f"{task:7}{attack:10}{rule:9} {target:.1%} in round {reached}, last {mean[-1]:.1%}"
            )
