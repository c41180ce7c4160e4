"""With no attacker: points of accuracy lost to the plain mean, when one site is unlike the rest.

`pip install scikit-learn mlxtend mnist1d` first. A slow site alone holds a class. It gets twice
the rounds of a mean that waits for it, which takes no longer even if all wait out its grace.
"""

from dataclasses import replace

from benchmarks import sweeps

LABELS = ["dirichlet:0.5", "lone:2", "large:10"]
IMAGES = ["rotated", "inverted", "occluded"]


def differences(trial):
    kinds = LABELS + (["words"] if "topics" in trial.task else IMAGES)
    found = {kind: replace(trial, partition=kind) for kind in kinds}
    return found | {
        f"slow:{k}": replace(trial, partition="lone:1", slow=((0, k),)) for k in (3, 10)
    }


if __name__ == "__main__":
    parser = sweeps.arguments(__doc__)
    parser.add_argument("--kinds", nargs="+", help="only these")
    asked = parser.parse_args()
    rows = {
        title: {k: t for k, t in differences(setting).items() if k in (asked.kinds or [k])}
        for title, setting in sweeps.settings(asked)
    }
    slow = {title: {k: t for k, t in row.items() if t.slow} for title, row in rows.items()}
    rest = {title: {k: t for k, t in row.items() if not t.slow} for title, row in rows.items()}
    found = sweeps.table(rest, sweeps.seeds(asked), "lost")
    for title, row in slow.items():
        longer = {kind: replace(t, rounds=2 * t.rounds) for kind, t in row.items()}
        waiting = {kind: t.oracle() for kind, t in row.items()}
        ours, theirs = sweeps.table(
            {0: longer, 1: waiting}, sweeps.seeds(asked), "accuracy", sweeps.alone
        ).values()
        found[title] |= {kind: theirs[kind] - ours[kind] for kind in row}
        print(
            f"{title:22}", *(f"{kind} {lost:.1f}" for kind, lost in found[title].items()), sep="  "
        )
