"""With no attacker: points of accuracy lost to the plain mean, when one site is unlike the rest.

`pip install scikit-learn mlxtend mnist1d` first. A slow site alone holds a class, and is compared
with waiting for it, after as many rounds.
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
    for title, row in sweeps.table(rows, sweeps.seeds(asked), "lost").items():
        print(f"{title:22}", *(f"{kind} {lost:.1f}" for kind, lost in row.items()), sep="  ")
