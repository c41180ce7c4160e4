"""Turning attestations into certificates, which make rounds final."""

from collections.abc import Sequence

from dflc_node.consensus.step import Step
from dflc_node.errors import DflcError
from dflc_node.ledger.certificates import RECENT
from dflc_node.ledger.state import State
from dflc_node.wire.faults import Fault
from dflc_node.wire.messages import Attest, Certificate
from dflc_node.wire.signing import Signer


class Finality:
    """One node's attestations and certificates.

    An attestation follows from the state, and Ed25519 is deterministic, so storing the state is
    all that it takes to give the same one after a crash.
    """

    def __init__(
        self, signer: Signer, step: Step, states: Sequence[State], final: Certificate | None
    ) -> None:
        self._signer = signer
        self._membership = signer.membership
        self._step = step
        self._states = {state.round: state for state in states}
        self._done = states[-1].round
        self._attests: dict[int, dict[int, Attest]] = {signer.index: {}}  # each sender's newest
        self._ahead: dict[int, Certificate] = {}  # for rounds that this node has not finished
        self._forgers: set[int] = set()  # never believed again, since checking costs time
        self.final = final
        self._first_round = states[0].round  # final by the genesis, if nothing else is
        for state in states[-2:]:
            if state.parent != signer.membership.genesis:
                self.on_attest(signer.index, signer.attest(state.round, state.digest))

    @property
    def final_round(self) -> int:
        return self.final.round if self.final else self._first_round

    @property
    def certified_round(self) -> int:
        return max(self._ahead, default=self.final_round)

    def own(self) -> list[Attest]:
        return list(self._attests[self._signer.index].values())

    def on_state(self, state: State, certificate: Certificate | None) -> Attest:
        self._states = {s.round: s for s in [*self._states.values(), state][-RECENT:]}
        self._done = state.round
        certificate = certificate or self._ahead.get(state.round)
        self._ahead = {round: ahead for round, ahead in self._ahead.items() if round > state.round}
        if certificate:
            self._accept(certificate)
        attest = self._signer.attest(state.round, state.digest)
        self.on_attest(self._signer.index, attest)
        return attest

    def on_attest(self, sender: int, attest: Attest) -> None:
        if sender in self._forgers:
            return
        held = self._attests.setdefault(sender, {})
        if held.setdefault(attest.round, attest).state != attest.state:
            self._step.faults.append((sender, Fault.CONFLICTING_VOTE))
            return
        if len(held) > RECENT:
            del held[min(held)]
        if self._is_news(attest.round):
            self._gather(attest.round, attest.state)

    def on_certificate(self, sender: int, certificate: Certificate) -> bool:
        """False if it is forged. One that says nothing new is not looked at."""
        if self._is_news(certificate.round) and sender not in self._forgers:
            if self._membership.valid_certificate(certificate):
                self._accept(certificate)
            else:
                self._discredit(sender)
        return sender not in self._forgers

    @staticmethod
    def check(own: State, certified: bytes) -> None:
        if own.digest != certified:
            raise DflcError(
                f"this node's state for round {own.round} differs from the certified one, so it "
                "has stopped; check this machine's memory and its dflc version"
            )

    def _is_news(self, round: int) -> bool:
        beyond = round > self.certified_round
        return beyond or (self.final_round < round <= self._done + 2 and round not in self._ahead)

    def _gather(self, round: int, state: bytes) -> None:
        """Signatures are checked only once enough of them match."""
        matching = {
            node: attest
            for node, newest in self._attests.items()
            if (attest := newest.get(round)) and attest.state == state
        }
        if len(matching) < self._membership.quorums.one_honest:
            return
        for node, attest in matching.items():
            if node != self._signer.index and not self._membership.valid_attest(node, attest):
                self._discredit(node)
                self._gather(round, state)
                return
        signatures = tuple((node, matching[node].signature) for node in sorted(matching))
        self._accept(Certificate(round, state, signatures))

    def _accept(self, certificate: Certificate) -> None:
        round = certificate.round
        if round > self._done:
            known = self._ahead | {round: certificate}
            self._ahead = {r: c for r, c in known.items() if r <= self._done + 2 or r == max(known)}
        elif round in self._states:
            self.check(self._states[round], certificate.state)
            self.final = certificate
            self._step.persist.append(certificate)

    def _discredit(self, node: int) -> None:
        self._forgers.add(node)
        self._attests.pop(node, None)
        self._step.faults.append((node, Fault.BAD_SIGNATURE))
