"""state[r] = apply(state[r - 1], the agreed payloads of round r): a pure function."""

from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np

from dflc_node.aggregation.codec import Codec
from dflc_node.aggregation.exact import flushed, lower_median
from dflc_node.aggregation.layout import Float32s, raw
from dflc_node.aggregation.outer import RATES, Outer
from dflc_node.aggregation.reasons import Reason
from dflc_node.aggregation.rule import Entry, Part, Past, RuleState, Updates, Verdict
from dflc_node.aggregation.rules import build_rule
from dflc_node.aggregation.step import Step
from dflc_node.consensus.context import RoundConfig
from dflc_node.errors import DflcError
from dflc_node.ledger import sharing
from dflc_node.ledger.genesis import Genesis
from dflc_node.ledger.payload import Payload, Payloads
from dflc_node.ledger.state import Snapshot, State
from dflc_node.wire.blobs import Blob, Bytes, MakeBlob
from dflc_node.wire.frames import encode
from dflc_node.wire.messages import Proof
from dflc_node.wire.quorums import Quorums, node_names

PRESENCE_RATE = 0.1


def check_culprits(culprits: Collection[int], quorums: Quorums) -> None:
    if len(culprits) > quorums.faulty:
        raise DflcError(
            f"{node_names(culprits)} provably equivocated, and {quorums.nodes} nodes tolerate "
            f"{quorums.faulty} such; form a new cluster without them with `dflc init --from`"
        )


class _Made(NamedTuple):
    """The blobs that a step replaces."""

    model: Blob
    history: Blob | None
    course: Blob | None
    moments: tuple[Blob, ...]


class Transition:
    def __init__(
        self, genesis: Genesis, make_blob: MakeBlob, pause: Callable[[], None] = lambda: None
    ) -> None:
        self.payloads = Payloads(genesis)
        self._codec = Codec(genesis.layout, genesis.settings.codec, pause)
        self._layout = genesis.layout
        self._membership = genesis.membership
        self._quorums = genesis.membership.quorums
        self._rank = genesis.settings.grace.rank
        self._make_blob = make_blob
        agreed, quorums = genesis.settings, self._quorums
        self._settings, outer = agreed, agreed.outer
        self._outer = Outer(outer.rule, outer.rate or RATES[outer.rule], outer.momentum)
        self._rule = build_rule(
            agreed.aggregation,
            quorums.nodes,
            quorums.faulty,
            dict(agreed.trust),
            agreed.weights or (),
        )
        self.hears_witnesses = self._rule.hears_witnesses
        self._inherited = genesis.state.trust if genesis.previous else None

    def config(self, parent: State) -> RoundConfig:
        checks = self.payloads.check, self.payloads.holds_update
        needed = self._quorums.updates_needed(len(parent.proofs))
        return RoundConfig(
            self._membership, parent.round + 1, parent.digest, parent.excluded, *checks, needed
        )

    def apply(self, before: Snapshot, agreed: Mapping[int, Blob]) -> Snapshot:
        parent, nodes = before.state, range(self._quorums.nodes)
        payloads = {node: self.payloads.read(agreed[node]) for node in sorted(agreed)}
        proofs = self._proofs(parent, payloads)
        counted = {n: p for n, p in payloads.items() if p.update is not None and n not in proofs}
        weights, trust = np.zeros(len(nodes)), np.array(parent.trust)
        made = _Made(
            before.blobs[parent.model],
            before.blobs[parent.history] if parent.history else None,
            before.blobs[parent.course] if parent.course else None,
            tuple(before.blobs[digest] for digest in parent.moments),
        )
        latest, guests = list(parent.latest), dict[int, float]()

        reasons = np.full(len(nodes), Reason.ABSENT.value)
        reasons[list(payloads)], reasons[list(counted)] = Reason.EMPTY, Reason.TOO_FEW
        reasons[list(proofs)] = Reason.EXCLUDED

        if len(counted) >= self._quorums.updates_needed(len(proofs)):
            verdict, made = self._aggregate(before, counted, proofs.keys())
            weights[list(counted)], trust, reasons[list(counted)] = verdict[:3]
            for node, guest in verdict.guests.items():
                weights[node] += guest.weight
                reasons[node] |= guest.reasons
                guests[node] = guest.counted
            for node, payload in counted.items():
                reasons[node] |= Reason.LATE * bool(payload.trailer.age)
                latest[node] = agreed[node].digest if made.history else None

        present = np.array([node in payloads for node in nodes])
        presence = np.array(parent.presence) * (1 - PRESENCE_RATE) + PRESENCE_RATE * present
        sent = {n: p.trailer.shared for n, p in payloads.items() if n not in proofs}
        faulty = self._quorums.faulty - len(proofs)
        shared = sharing.gathered(self._settings, sent, len(nodes), faulty)
        best = sharing.best_after(self._settings, parent, shared)
        state = State(
            round=parent.round + 1,
            parent=parent.digest,
            model=made.model.digest,
            subset=tuple((node, agreed[node].digest) for node in payloads),
            weights=tuple(weights.tolist()),
            trust=tuple(0.0 if node in proofs else float(trust[node]) for node in nodes),
            reasons=tuple(reasons.tolist()),
            presence=tuple(flushed(presence).tolist()),
            proofs=tuple(proofs[culprit] for culprit in sorted(proofs)),
            delay=self._delay(payloads),
            history=made.history.digest if made.history else None,
            latest=tuple(None if node in proofs else latest[node] for node in nodes),
            course=made.course.digest if made.course else None,
            guests=tuple(guests.items()),
            moments=tuple(moment.digest for moment in made.moments),
            shared=shared,
            best=best,
            last=sharing.out_of_patience(self._settings, parent, best),
        )
        new = made.model, made.history, made.course, *made.moments, *agreed.values()
        blobs = before.blobs | {blob.digest: blob for blob in new if blob}
        return Snapshot(state, {digest: blobs[digest] for digest in state.needs})

    def waiting(self, snapshot: Snapshot) -> dict[int, Part]:
        """The guests' parts that witnesses are to try on this state's model."""
        parts = self._rule.waiting(self._memory(snapshot)) if snapshot.state.course else {}
        return {node: part for node, part in parts.items() if snapshot.state.latest[node]}

    def past(self, snapshot: Snapshot, excluded: Collection[int] = ()) -> Past:
        state, blobs = snapshot
        latest = [
            self.payloads.read(blobs[digest]).update if digest and node not in excluded else None
            for node, digest in enumerate(state.latest)
        ]
        kept = (state.history, state.course)
        return Past(latest, *(self._codec.read(blobs[d].data) if d else None for d in kept))

    def _proofs(self, parent: State, payloads: Mapping[int, Payload]) -> dict[int, Proof]:
        proofs: dict[int, Proof] = {}
        for proof in chain(parent.proofs, *(p.trailer.proofs for p in payloads.values())):
            proofs.setdefault(proof.culprit, proof)
        check_culprits(proofs.keys(), self._quorums)
        return proofs

    def _delay(self, payloads: Mapping[int, Payload]) -> int:
        """F estimates lie on either side of the one chosen, so attackers cannot move it far."""
        estimates = sorted(payload.trailer.delay for payload in payloads.values())
        highest = len(estimates) - self._quorums.faulty
        return estimates[min(max(self._rank or highest, self._quorums.one_honest), highest) - 1]

    def _aggregate(
        self, before: Snapshot, counted: Mapping[int, Payload], excluded: Collection[int]
    ) -> tuple[Verdict, _Made]:
        entries = {
            node: Entry(update, trailer.age, trailer.report)
            for node, (trailer, _, update, _) in counted.items()
            if update is not None
        }
        memory, past = self._memory(before), self.past(before, excluded)
        step = Step(self._rule, memory, Updates(self._codec, entries, past))
        chunks, vectors = step.chunks(), self._moments(before)
        if self._outer.rule != "none" or self._outer.rate != 1:
            chunks = self._outer.steps(self._layout, chunks, vectors)
        model = self._make_blob(self._model(before.model, counted, chunks))
        moments = tuple(self._make_blob([raw(vector)]) for vector in vectors)
        if not memory:
            return step.verdict, _Made(model, None, None, moments)
        stored = encode({name: raw(part) for name, part in sorted(memory.items())})
        history = self._make_blob([*step.aggregate, stored])
        course = self._make_blob(step.course(history.data)) if step.verdict.steer else None
        return step.verdict, _Made(model, history, course, moments)

    def _moments(self, snapshot: Snapshot) -> list[Float32s]:
        """Copies of the outer optimizer's."""
        stored = [
            np.frombuffer(snapshot.blobs[d].data, "<f4").copy() for d in snapshot.state.moments
        ]
        return stored or [
            np.zeros(self._layout.values, np.float32) for _ in range(self._outer.moments)
        ]

    def _memory(self, snapshot: Snapshot) -> RuleState:
        """The blob holds the last aggregate, and then a map from each part's name to its values."""
        memory = self._rule.start()
        if snapshot.state.history is None:
            return self._rule.resume(np.array(self._inherited)) if self._inherited else memory
        data = snapshot.blobs[snapshot.state.history].data
        stored = msgspec.msgpack.decode(data[self._codec.nbytes :], type=dict[str, bytes])
        for name in memory.keys() & stored:
            memory[name][...] = np.frombuffer(stored[name]).reshape(memory[name].shape)
        return memory

    def _model(
        self, model: memoryview, counted: Mapping[int, Payload], step: Iterator[Float32s]
    ) -> Iterator[Bytes]:
        parameters = self._layout.flat(model)
        for chunk, total in zip(self._layout.chunks, step, strict=True):
            total += chunk.of(parameters)
            yield raw(total)
        for name, agreed in self._layout.buffers_of(model).items():
            sent = [payload.buffers.get(name, agreed) for payload in counted.values()]
            yield raw(agreed if all(value is agreed for value in sent) else lower_median(sent))
