"""With no attacker: points of accuracy lost to the plain mean, when one site is unlike the rest.

`pip install scikit-learn mlxtend mnist1d` first. A slow site alone holds a class, and is compared
with waiting for it, after as many rounds. With `--longer` it runs twice the rounds, which still
takes less time than waiting.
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
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    asked = parser.parse_args()
    rows = {
        title: {
            kind: trial
            for kind, trial in differences(sweeps.having(setting, *asked.set)).items()
            if kind in (asked.kinds or [kind])
        }
        for title, setting in sweeps.settings(asked)
    }
    found = sweeps.measure([t for row in rows.values() for t in row.values()], sweeps.seeds(asked))
    for title, row in rows.items():
        print(
            f"{title:22}", *(f"{kind} {found[t]['lost']:.1f}" for kind, t in row.items()), sep="  "
        )
