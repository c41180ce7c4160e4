"""The names that `--byzantine` takes. It imports no attack, so that `--help` stays quick."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from dflc_node.errors import UsageError


class Kind(NamedTuple):
    where: str  # module:class, within this package
    summary: str
    options: Mapping[str, float] = {}


# Combined attacks apply in this order, from the update outwards to the wire.
KINDS = {
    "sign-flip": Kind("model:SignFlip", "sends its update negated, times factor", {"factor": 1}),
    "scale": Kind("model:Scale", "sends its update times factor", {"factor": 100}),
    "nan": Kind("payloads:NotANumber", "sends an exponent out of range, and NaN buffers"),
    "lie-delay": Kind("payloads:LieDelay", "claims to need this long a round", {"seconds": 3600}),
    "false-accusation": Kind("payloads:FalseAccusation", "forges a proof against an honest node"),
    "equivocate": Kind("broadcasts:Equivocate", "signs two updates, each for half of its peers"),
    "bad-fragments": Kind("broadcasts:BadFragments", "hands out false erasure fragments"),
    "withhold": Kind("broadcasts:Withhold", "sends its update to just enough peers; never repairs"),
    "bad-coin": Kind("votes:BadCoin", "splits the vote to force a coin, and sends false shares"),
    "conflicting-votes": Kind("votes:ConflictingVotes", "votes both ways, in either order"),
    "bad-checkpoint": Kind("votes:BadCheckpoint", "serves false checkpoints and attestations"),
    "flood": Kind("traffic:Flood", "sends useless votes and payloads as fast as peers take them"),
    "garbage": Kind("traffic:Garbage", "sends random, truncated and oversized frames"),
    "delay": Kind("traffic:Delay", "holds back all that it sends", {"seconds": 0.4}),
    "silent": Kind("traffic:Silent", "stays connected and sends nothing"),
}


class Flag(NamedTuple):
    name: str
    start: int  # the first round in which it applies
    options: dict[str, float]


def parse(text: str) -> Flag:
    """NAME[:KEY=VALUE,...]"""
    name, _, rest = (part.strip() for part in text.lower().partition(":"))
    if name not in KINDS:
        raise UsageError(
            f"there is no Byzantine behaviour {name!r}; choose from {', '.join(KINDS)}"
        )
    options = {"from": 1.0, **KINDS[name].options}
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
    start = options.pop("from")
    if not start.is_integer():
        raise UsageError(f"{name}: from cannot be {start}; give a round, as in from=3")
    return Flag(name, int(start), options)


def describe() -> list[str]:
    """A line for each behaviour."""
    return [
        f"{name:18} {kind.summary}" + "".join(f" ({k}={v:g})" for k, v in kind.options.items())
        for name, kind in KINDS.items()
    ]
