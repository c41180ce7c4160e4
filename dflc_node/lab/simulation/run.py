"""Running one trial."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from statistics import mean

import numpy as np
from msgspec import structs

from dflc_node.aggregation.reports import Report
from dflc_node.byzantine.attack import Role, Stack
from dflc_node.display.tables import Row
from dflc_node.home.keys import Keys, deal
from dflc_node.lab.simulation import schemes
from dflc_node.lab.simulation.adaptive import Adaptive
from dflc_node.lab.simulation.failures import Failures, fatal
from dflc_node.lab.simulation.sites import Sites, SlowSite
from dflc_node.lab.simulation.surroundings import Surroundings
from dflc_node.lab.simulation.trial import AGREED, ATTACKS, Trial
from dflc_node.ledger.genesis import Genesis, GenesisDocument, Member
from dflc_node.ledger.state import State
from dflc_node.node.rounds.proposal import Proposer, make_proposal
from dflc_node.node.rounds.witness import Witness
from dflc_node.tasks import catalogue
from dflc_node.tasks.own import TaskError
from dflc_node.tasks.process.blank import built_here
from dflc_node.wire.blobs import Blob, in_memory
from dflc_node.wire.messages import Proof
from dflc_node.wire.signing import Signer


@cache
def _members(nodes: int) -> tuple[list[Keys], tuple[Member, ...]]:
    keys = deal(nodes)
    return keys, tuple(own.public() for own in keys)


class Run:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._plan = trial, trial.plan()
        with Surroundings(self._plan.task).entered():
            start, model, base = self._plan.start(trial.nodes, in_memory, built_here)
        self._genesis = genesis = Genesis.of(
            GenesisDocument(members=_members(trial.nodes)[1], start=start)
        )
        self.scheme = self._scheme(model)
        self._pooled = trial.method().name == "centralised"
        self._update = np.empty(genesis.layout.nbytes, np.uint8).data
        nodes = range(1 if self._pooled else trial.nodes)
        self._sites = Sites(trial, self._plan, genesis, base, self._update)
        self._tasks = [self._sites.task(node) for node in nodes]
        self._witnesses: dict[int, Witness] = {}
        if isinstance(self.scheme, schemes.Consensus):
            transition = self.scheme.transition
            self._witnesses = {n: self._sites.witness(n, transition, self._tasks[n]) for n in nodes}
        self._slow = {n: SlowSite(k, genesis, self.scheme.payloads) for n, k in trial.slow}
        self._sent: dict[int, Blob] = {}
        self._proofs: dict[int, Proof] = {}
        self._starts = {flag.name: flag.start for flag in trial.flags()}
        flags = [flag for flag in trial.flags() if flag.name not in ("equivocate", "silent")]
        self._attackers = {n: Stack(flags, ATTACKS) for n in trial.attacking() if not self._pooled}
        self._honest = [node for node in range(len(self._tasks)) if node not in self._attackers]
        self._spies = cache(lambda: [self._sites.task(node, spy=True) for node in self._honest])
        tools, crafted = (genesis, self.scheme.payloads, in_memory), dict[type, tuple[int, Blob]]()
        for node, stack in self._attackers.items():
            stack.cast(Role(*tools, self._overhear, node, self._attackers.keys, crafted))
            for attack in stack.attacks:
                if isinstance(attack, Adaptive):
                    attack.foresee = partial(self._foresee, node)
        self._failures = Failures()
        self._rounds_moved = 0
        self.round = 0

    def rows(self) -> Iterator[Row]:
        trial = self._trial
        while self.round < trial.rounds:
            self.advance()
            if self.round == trial.rounds or (trial.every and self.round % trial.every == 0):
                yield {"round": self.round, **self._measure()}
        del self._spies
        self._attackers.clear()  # they point back here, which would keep the models in memory

    def advance(self) -> None:
        self.round += 1
        missing, proofs, self._sent = self._missing(), dict(self._proofs), {}
        for node in set(self._honest) - missing:
            train = partial(self._propose, node, Stack([]), tuple(proofs.values()))
            slow, model = self._slow.get(node), self.scheme.models[node].data
            if payload := slow.propose(self.round, model, train) if slow else train():
                self._sent[node] = payload
        if isinstance(self.scheme, schemes.Gossip) and self._has_begun(*self._starts):
            self.scheme.follow(min(self._sent), list(self._attackers))
        attackers = [node for node in self._attackers if node not in missing and node not in proofs]
        forged = self._forge([] if self._has_begun("silent") else attackers)
        second = self._equivocate(forged) if self._has_begun("equivocate") else {}
        before = self._held()
        self.scheme.advance(self.round, self._sent | forged, second)
        self._rounds_moved += self._held() != before

    def _held(self) -> list[bytes]:
        """The hash of each honest node's model."""
        return [self.scheme.models[node].digest for node in self._honest]

    def _has_begun(self, *names: str) -> bool:
        return any(self._starts.get(name, self.round + 1) <= self.round for name in names)

    def _missing(self) -> set[int]:
        """Attackers are never late, so the policies leave out F honest nodes."""
        trial, honest = self._trial, self._honest
        count = self._genesis.membership.quorums.faulty
        orders = {
            "rotating": lambda: np.roll(honest, -count * self.round),
            "random": lambda: np.random.default_rng([trial.seed, self.round]).permutation(honest),
            "fixed": lambda: np.array(honest),
        }
        # If the attackers propose nothing valid, a subset needs every honest node.
        if isinstance(self.scheme, schemes.Consensus) and self._has_begun(
            "silent", "nan", "equivocate"
        ):
            count -= len(self._attackers)
        named = (
            orders[trial.missing]().tolist() if trial.missing in orders else trial.listed_missing()
        )
        return set() if self._pooled else set(list(named)[:count])

    def _propose(self, node: int, hooks: Stack, proofs: tuple[Proof, ...] = ()) -> Blob:
        task, model = self._tasks[node], self.scheme.models[node]
        hooks.lend(self._spies, self._update, model.data)
        report = Report()
        if isinstance(self.scheme, schemes.Consensus):
            with suppress(TaskError):  # training will fail too, and be counted
                task.load(model)
                report = self._witnesses[node].report(self.scheme.snapshot)

        def train() -> None:
            task.load(model)
            task.train(self.round, hooks.taints(self.round))

        proposer = Proposer(self.scheme.payloads, in_memory, hooks, self._update, lambda: 1)
        outcome = make_proposal(proposer, self._parent(), model.data, proofs, report, train)
        self._failures.record(node, self.round, outcome.failure)
        return outcome.payload

    def _forge(self, attackers: list[int]) -> dict[int, Blob]:
        forged = {node: self._propose(node, self._attackers[node]) for node in attackers}
        return {node: blob for node, blob in forged.items() if not self.scheme.payloads.check(blob)}

    def _equivocate(self, forged: dict[int, Blob]) -> dict[int, Blob]:
        """Half of the nodes get the update reversed. Under consensus that leaves a proof."""
        second, parent = {}, self._parent()
        for node, change in self.scheme.changes(forged).items():
            second[node] = in_memory(self.scheme.payloads.write_change(-change, 1))
            if isinstance(self.scheme, schemes.Consensus):
                key = bytes.fromhex(_members(self._trial.nodes)[0][node].signing)
                sign = partial(Signer(self._genesis.membership, node, key).header, self.round)
                versions = (forged.pop(node), second[node])
                self._proofs[node] = Proof(
                    *(sign(parent.digest, len(v), v.digest) for v in versions)
                )
        return second

    def _parent(self) -> State:
        if isinstance(self.scheme, schemes.Consensus):
            return self.scheme.snapshot.state
        return structs.replace(self._genesis.state, round=self.round - 1)

    def _overhear(self, round: int) -> list[Blob]:
        return [self._sent[node] for node in sorted(self._sent)]

    def _foresee(self, attacker: int, payload: Blob) -> schemes.Outlook:
        sent = self._sent | dict.fromkeys(self._attackers, payload)
        return self.scheme.foresee(self.round, sent, attacker)

    def _measure(self) -> Row:
        """The mean of what the honest nodes measure, and how far apart their models are."""
        held = [self.scheme.models[node] for node in self._honest]
        table, layout = self._evaluate(), self._genesis.layout
        first, origin = next(iter(table.values()), [0.0]), layout.flat(held[0].data)
        row: Row = {name: mean(values) for name, values in table.items()}
        row["spread"] = max(first) - min(first)
        row["distance"] = max(float(np.linalg.norm(layout.flat(m.data) - origin)) for m in held)
        if isinstance(self.scheme, schemes.Consensus):
            state = self.scheme.snapshot.state
            row["attackers_weight"] = sum(state.weights[node] for node in self._attackers)
            row["least_honest_trust"] = min(state.trust[node] for node in self._honest)
        row["rounds_moved"] = self._rounds_moved
        row["failed_updates"], row["first_failure"] = self._failures.count, self._failures.first
        return row | {"model": held[0].digest.hex() if len(set(self._held())) == 1 else ""}

    def _evaluate(self) -> dict[str, list[float]]:
        """Each metric, from every honest node that reports it."""
        # The sites of a built-in task share their test data, unless `--site` sets one apart.
        built_in, apart = self._plan.task in catalogue.TASKS, dict(self._trial.sites)
        measured: dict[tuple[int | None, bytes], dict[str, float]] = {}
        table = defaultdict(list)
        for node in self._honest:
            task, model = self._tasks[node], self.scheme.models[node]
            key = None if built_in and node not in apart else node, model.digest
            if key not in measured:
                try:
                    task.load(model)
                    measured[key] = task.evaluate(self.round)
                except TaskError as error:
                    raise fatal(f"evaluating failed at node{node}", error) from None
            for name, value in measured[key].items():
                table[name].append(value)
        return table

    def _scheme(self, model: Blob) -> schemes.Scheme:
        trial, genesis, method = self._trial, self._genesis, self._trial.method()
        if method.name in AGREED:
            return schemes.Consensus(genesis, model)
        if method.name == "balance":
            return schemes.Balance(genesis, model, trial.rounds, **method.options)
        if method.name == "d-fedavg":
            return schemes.Gossip(genesis, model)
        return schemes.Server(genesis, model, trial.server)


def run(trial: Trial) -> list[Row]:
    return list(Run(trial.as_run()).rows())
