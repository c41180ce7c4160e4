"""Running one trial."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from statistics import mean

import numpy as np
from msgspec import structs

from dflc_node.aggregation.layout import views
from dflc_node.byzantine.attack import Role, Stack
from dflc_node.byzantine.crafted import Crafted
from dflc_node.display.tables import Row
from dflc_node.home import settings
from dflc_node.home.keys import Keys, deal
from dflc_node.lab.simulation import schemes
from dflc_node.lab.simulation.adaptive import Adaptive
from dflc_node.lab.simulation.failures import Failures, fatal
from dflc_node.lab.simulation.surroundings import Surroundings
from dflc_node.lab.simulation.trial import AGREED, ATTACKS, Trial
from dflc_node.ledger.genesis import Genesis, GenesisDocument, Member
from dflc_node.ledger.state import State
from dflc_node.network.addresses import Address
from dflc_node.node.rounds.proposal import Proposer, make_proposal
from dflc_node.tasks import catalogue
from dflc_node.tasks.hosted import LocalTask
from dflc_node.tasks.own import TaskError
from dflc_node.tasks.process.blank import built_here
from dflc_node.tasks.task import Site
from dflc_node.wire.blobs import Blob, in_memory
from dflc_node.wire.messages import Proof
from dflc_node.wire.signing import Signer

_UNUSED_ADDRESS = Address("localhost", 1)  # local settings cannot be checked without one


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
        self._frozen = views(start.frozen, base.data) if base else {}
        self.scheme = self._scheme(model)
        self._pooled = trial.method().name == "centralised"
        self._update = np.empty(genesis.layout.nbytes, np.uint8).data
        nodes = range(1 if self._pooled else trial.nodes)
        self._surroundings = [Surroundings(self._plan.task) for _ in nodes]
        self._tasks = [self._task(node) for node in nodes]
        self._sent: dict[int, Blob] = {}
        self._proofs: dict[int, Proof] = {}
        self._starts = {flag.name: flag.start for flag in trial.flags()}
        flags = [flag for flag in trial.flags() if flag.name not in ("equivocate", "silent")]
        self._attackers = {n: Stack(flags, ATTACKS) for n in trial.attacking() if not self._pooled}
        self._honest = [node for node in range(len(self._tasks)) if node not in self._attackers]
        for node, stack in self._attackers.items():
            stack.cast(Role(genesis, self.scheme.payloads, in_memory, self._overhear))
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
        self._attackers.clear()  # they point back here, which would keep the models in memory

    def advance(self) -> None:
        self.round += 1
        missing, proofs, self._sent = self._missing(), dict(self._proofs), {}
        for node in set(self._honest) - missing:
            self._sent[node] = self._propose(node, Stack([]), tuple(proofs.values()))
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

        def train() -> None:
            with self._surroundings[node].entered():
                task.load(model)
                task.train(self.round, hooks.taints(self.round))

        proposer = Proposer(self.scheme.payloads, in_memory, hooks, self._update, lambda: 1)
        outcome = make_proposal(proposer, self._parent(), model.data, proofs, train)
        self._failures.record(node, self.round, outcome.failure)
        return outcome.payload

    def _forge(self, attackers: list[int]) -> dict[int, Blob]:
        forged: dict[int, Blob] = {}
        for node in attackers:
            stack = self._attackers[node]
            crafts = any(isinstance(a, Crafted) and a.start <= self.round for a in stack.attacks)
            # Colluders would all craft the same, so one does it for all.
            forged[node] = forged[attackers[0]] if crafts and forged else self._propose(node, stack)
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
                    with self._surroundings[node].entered():
                        task.load(model)
                        measured[key] = task.evaluate()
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
        return schemes.Server(genesis, model, trial.server or (lambda rows: rows.mean(axis=0)))

    def _site(self, node: int) -> Site:
        trial, plan = self._trial, self._plan
        own = [text for n, text in trial.sites if n == node]
        chosen = settings.local_only(own, {"train_seed": trial.seed} | plan.local)
        (local,) = plan._replace(local=chosen).locals([_UNUSED_ADDRESS])
        options = plan.agreed.task | settings.task_options(plan.task, "site", local.site)
        site = Site(node, trial.nodes, local.device, trial.seed, options, local.threads or 1)
        site = replace(site, train_seed=local.train_seed)
        if self._pooled:  # one site with all the data, which takes all the steps
            site = replace(site, count=1, options=catalogue.scaled(plan.task, options, trial.nodes))
        return site

    def _task(self, node: int) -> LocalTask:
        site = self._site(node)
        with self._surroundings[node].entered():
            task = catalogue.build(self._plan.task, site)
        task.join(self._genesis.start.structure, self._frozen)
        return LocalTask(task, site, self._genesis.layout, self._update)


def run(trial: Trial) -> list[Row]:
    return list(Run(trial.as_run()).rows())
