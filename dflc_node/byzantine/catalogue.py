"""The names that `--byzantine` takes. It imports no attack, so that `--help` stays quick."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dflc_node.errors import UsageError


class Kind(NamedTuple):
    where: str  # module:class
    summary: str
    options: Mapping[str, float] = {}


# Combined attacks apply in this order, from the update outwards to the wire.
AGAINST_THE_MODEL = {
    "label-flip": Kind(".model:LabelFlip", "trains on a share of reversed labels", {"share": 1}),
    "backdoor": Kind(
        ".model:Backdoor", "teaches a trigger on a share of its data", {"share": 0.5, "factor": 1}
    ),
    "decoy": Kind(
        ".disguises:Decoy", "hides a backdoor behind fixed noise", {"factor": 1, "rank": 0}
    ),
    "replay": Kind(".model:Replay", "sends its first update in every round", {"factor": 1}),
    "free-ride": Kind(".model:FreeRide", "sends the model's last step again", {"factor": 1}),
    "noise": Kind(
        ".model:Noise", "sends noise, factor times as long as its update", {"factor": 10}
    ),
    "sign-flip": Kind(".model:SignFlip", "sends its update negated, times factor", {"factor": 1}),
    "scale": Kind(".model:Scale", "sends its update times factor", {"factor": 100}),
    "mimic": Kind(".crafted:Mimic", "copies the oddest honest update", {"factor": 1}),
    "alie": Kind(".crafted:Alie", "sends the honest mean less factor deviations", {"factor": 1.5}),
    "ipm": Kind(".crafted:Ipm", "sends the honest mean negated, times factor", {"factor": 2}),
    "min-max": Kind(".crafted:MinMax", "strays as far as honest nodes lie apart", {"factor": 1}),
    "ascend": Kind(".steering:Ascend", "pushes up the gradient of the loss", {"factor": 1}),
    "retreat": Kind(".steering:Retreat", "pulls away from a model trained ahead", {"factor": 1}),
    "decay": Kind(".steering:Decay", "pulls the weights towards zero", {"factor": 2}),
    "drag": Kind(".steering:Drag", "pulls against the honest drift", {"factor": 4}),
    "square": Kind(".disguises:Square", "turns another flag's push square to the model's course"),
    "ride": Kind(".disguises:Ride", "pushes just as hard as the witnesses accept"),
    "bank": Kind(
        ".disguises:Bank", "helps, and then spends the reach that it earned", {"round": 38}
    ),
    "pad": Kind(".disguises:Pad", "adds noise of its own, to look like training", {"factor": 0.7}),
    "late": Kind(".payloads:Late", "claims that its update is this late", {"rounds": 30}),
    "false-reports": Kind(".payloads:FalseReports", "praises attackers, and slanders the rest"),
    "nan": Kind(".payloads:NotANumber", "sends invalid exponents, and NaN buffers", {"share": 1}),
}
KINDS = AGAINST_THE_MODEL | {
    "lie-delay": Kind(".payloads:LieDelay", "claims to need this long a round", {"seconds": 3600}),
    "false-accusation": Kind(".payloads:FalseAccusation", "forges a proof against an honest node"),
    "equivocate": Kind(".broadcasts:Equivocate", "signs two updates, each for half of its peers"),
    "bad-fragments": Kind(".broadcasts:BadFragments", "hands out false erasure fragments"),
    "withhold": Kind(
        ".broadcasts:Withhold", "sends its update to just enough peers; never repairs"
    ),
    "bad-coin": Kind(".votes:BadCoin", "splits the vote to force a coin, and sends false shares"),
    "conflicting-votes": Kind(".votes:ConflictingVotes", "votes both ways, in either order"),
    "bad-checkpoint": Kind(".votes:BadCheckpoint", "serves false checkpoints and attestations"),
    "drip": Kind(".traffic:Drip", "serves checkpoints one small part at a time", {"seconds": 2}),
    "flood": Kind(".traffic:Flood", "sends useless votes and payloads as fast as peers take them"),
    "garbage": Kind(".traffic:Garbage", "sends random, truncated and oversized frames"),
    "delay": Kind(".traffic:Delay", "holds back all that it sends", {"seconds": 0.4}),
    "silent": Kind(".traffic:Silent", "stays connected and sends nothing"),
}


class Flag(NamedTuple):
    name: str
    start: int  # the first round in which it applies
    options: dict[str, float]


def parse(text: str, kinds: Mapping[str, Kind] = KINDS, what: str = "Byzantine behaviour") -> Flag:
    """NAME[:KEY=VALUE,...]"""
    name, _, rest = (part.strip() for part in text.lower().partition(":"))
    if name not in kinds:
        raise UsageError(f"there is no {what} {name!r}; choose from {', '.join(kinds)}")
    options = {"from": 1.0, **kinds[name].options}
    for assignment in rest.split(",") if rest else ():
        key, _, value = (part.strip() for part in assignment.partition("="))
        if key not in options:
            raise UsageError(f"{name} has no option {key!r}; it takes {', '.join(options)}")
        try:
            options[key] = float(value)
        except ValueError:
            options[key] = math.nan
        if not math.isfinite(options[key]) or (key != "factor" and options[key] < 0):
            raise UsageError(f"{name}: {key} cannot be {value!r}; give a number, as in {key}=3")
    if options.get("share", 0) > 1:
        raise UsageError(f"{name}: share cannot be {options['share']:g}; give one from 0 to 1")
    start = options.pop("from")
    if not start.is_integer():
        raise UsageError(f"{name}: from cannot be {start}; give a round, as in from=3")
    return Flag(name, int(start), options)


def check_task(names: Iterable[str], task: str) -> None:
    for name in {"label-flip", "backdoor"}.intersection(names):
        if task not in ("fusion", "vision"):
            raise UsageError(f"{name} changes training data; use it on the fusion or vision task")


def describe() -> list[str]:
    """A line for each behaviour."""
    return [
        f"{name:18} {kind.summary}" + "".join(f" ({k}={v:g})" for k, v in kind.options.items())
        for name, kind in KINDS.items()
    ]
