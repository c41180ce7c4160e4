"""What one simulated run is, and the names that it may use."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, get_args

from dflc_node.aggregation.layout import Float32s
from dflc_node.byzantine import catalogue
from dflc_node.byzantine.catalogue import Flag, Kind
from dflc_node.errors import UsageError
from dflc_node.lab.simulation import adaptive
from dflc_node.ledger.settings import Aggregation
from dflc_node.membership.bootstrap import Plan
from dflc_node.wire.quorums import MAX_NODES, Quorums

AGREED = get_args(Aggregation)
RULES = {
    **{name: Kind("", "") for name in (*AGREED, "oracle", "centralised", "d-fedavg")},
    "balance": Kind("", "", {"gamma": 0.3, "kappa": 1, "alpha": 0.5}),
}
_LAST = ("pad", "late", "false-reports", "nan", "equivocate", "silent")  # apply after any search
ATTACKS = {name: kind for name, kind in catalogue.AGAINST_THE_MODEL.items() if name not in _LAST}
ATTACKS |= adaptive.KINDS | {name: catalogue.KINDS[name] for name in _LAST}
MISSING = ("none", "rotating", "random", "fixed")


@dataclass(frozen=True)
class Trial:
    task: str = "vision"
    settings: tuple[str, ...] = ()  # KEY=VALUE
    nodes: int = 4
    rounds: int = 40
    rule: str = "d2ts"
    attack: str = "none"  # flags, joined by +
    attackers: int | None = None  # the last nodes; F unless given
    partition: str = ""
    missing: str = "none"
    seed: int = 0
    every: int = 0  # rounds between evaluations; 0 for the last alone
    sites: tuple[tuple[int, str], ...] = ()  # a node, and a KEY=VALUE for it alone
    slow: tuple[tuple[int, int], ...] = ()  # a node, and the rounds that its training takes
    server: Callable[[Float32s], Float32s] | None = None  # a rule from elsewhere

    def flags(self) -> list[Flag]:
        texts = self.attack.split("+") if self.attack != "none" else ()
        return [catalogue.parse(text, ATTACKS) for text in texts]

    def attacking(self) -> list[int]:
        count = Quorums.of(self.nodes).faulty if self.attackers is None else self.attackers
        return list(range(self.nodes - count, self.nodes)) if self.flags() else []

    def method(self) -> Flag:
        return catalogue.parse("oracle" if self.server else self.rule, RULES, "rule")

    def plan(self) -> Plan:
        rule, names = self.method().name, [flag.name for flag in self.flags()]
        catalogue.check_task(names, self.task)
        settings = [*self.settings, f"seed={self.seed}"]
        settings += [f"aggregation={rule}"] * (rule in AGREED)
        settings += [f"task.partition={self.partition}"] * bool(self.partition)
        settings += ["site.backdoor=true"] * ("backdoor" in names)
        return Plan.of(self.task, settings, None)

    def check(self) -> None:
        if not 0 < self.nodes <= MAX_NODES:
            raise UsageError(f"--nodes cannot be {self.nodes}; give 1 to {MAX_NODES}")
        self.plan().agreed.check_members(self.nodes)
        faulty = Quorums.of(self.nodes).faulty
        if self.flags() and not 0 < len(self.attacking()) <= faulty:
            raise UsageError(
                f"{self.nodes} nodes tolerate {faulty} attackers, and an attack needs 1 to that "
                "many; change --nodes or --attackers"
            )
        named = {node for node, _ in (*self.sites, *self.slow)} | self.listed_missing()
        if named - set(range(self.nodes)):
            raise UsageError(f"there is no node {max(named)} among {self.nodes}; they count from 0")
        if self.slow and (self.missing != "none" or dict(self.slow).keys() & self.attacking()):
            raise UsageError("--slow is for honest nodes, and does not go with --missing")
        if max(len(self.listed_missing()), len(self.slow)) > faulty:
            raise UsageError(f"a subset of {self.nodes} nodes lacks at most {faulty}; name fewer")

    def listed_missing(self) -> set[int]:
        if self.missing in MISSING:
            return set()
        if not all(part.strip().isdecimal() for part in self.missing.split("+")):
            raise UsageError(
                f"--missing cannot be {self.missing!r}; use {', '.join(MISSING)} or nodes: 0+2"
            )
        return set(map(int, self.missing.split("+")))

    def as_run(self) -> Self:
        """The oracle never sees an attack, so its attackers only stay silent."""
        return self.oracle() if self.rule == "oracle" else self

    def oracle(self) -> Self:
        """The run to compare with. It is the same for all attacks that start in one round."""
        start = min((flag.start for flag in self.flags()), default=0)
        attack = f"silent:from={max(start, 1)}" if self.flags() else "none"
        return replace(self, rule="oracle", attack=attack, slow=(), server=None)
