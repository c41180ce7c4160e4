"""Four processes train the fusion network, while one of them poisons and then equivocates."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from dflc_node.cluster.api import Cluster
from dflc_node.home.home import GENESIS

NODES, ROUNDS, EQUIVOCATES_FROM = 4, 16, 9
ATTACKER = 3
FLAGS = {ATTACKER: ["sign-flip:factor=5", f"equivocate:from={EQUIVOCATES_FROM}"]}
STEPS = 12  # short rounds, so that there is something to watch
INTRODUCTION = f"""\
Four nodes, with no server, train a network that tells the true state from the reports of 20
sensors, up to half of which lie. Each node sees other kinds of lying sensors.
node{ATTACKER} is Byzantine: it sends its update reversed from the start, and in round \
{EQUIVOCATES_FROM} it begins to tell
different nodes different things. Watch its trust. "ber" is the share of wrong decisions.
"""


def unused_folder() -> Path:
    names = (Path("dflc-demo" if n == 1 else f"dflc-demo-{n}") for n in count(1))
    return next(name for name in names if not name.exists())


def prepare(folder: Path) -> Cluster:
    return Cluster.create(folder, nodes=NODES, task="fusion", settings={"site.steps": STEPS})


def summary(folder: Path, cluster: Cluster) -> Iterator[str]:
    """Export the model, and say what the honest nodes' own records show."""
    model = folder / "model.safetensors"
    cluster.export(model)
    histories = [cluster.history(node) for node in range(NODES) if node != ATTACKER]
    rounds, last = histories[0], histories[0][-1]
    same = sum(len({line.model for line in lines}) == 1 for lines in zip(*histories, strict=True))
    yield f"The honest nodes held the same model, bit for bit, in {same} of {len(rounds)} rounds."

    trusted = [line for line in rounds if ATTACKER not in line.excluded]
    yield (
        f"node{ATTACKER} poisoned its updates.\n"
        f"By round {trusted[-1].round} its trust had fallen "
        f"from 1 to {trusted[-1].trust[ATTACKER]:.2f}, and its weight to "
        f"{trusted[-1].weights[ATTACKER]:.2f}."
    )
    if len(trusted) < len(rounds):
        yield (
            f"It then signed two updates for one round, and was excluded for good in round "
            f"{len(trusted) + 1}."
        )
    if metrics := last.metrics:
        yield (
            f"The model gets {metrics['ber']:.1%} of decisions wrong.\nA majority vote gets "
            f"{metrics['majority_ber']:.1%} wrong, and the best possible rule "
            f"{metrics['bayes_ber']:.1%}."
        )
    yield f"\nThe model is in {model}, with the signatures that prove it.\nTo check them:"
    command = (
        "dflc" if shutil.which("dflc") else os.path.relpath(Path(sys.executable).with_name("dflc"))
    )
    yield "  " + shlex.join([command, "verify", str(model), "--genesis", str(folder / GENESIS)])
    yield "For a page of plots:\n  " + shlex.join([command, "report", str(folder)])
