"""The protocol across rounds, as a state machine with no I/O and no clock.

It keeps the two newest rounds live, tells each peer only what that peer can take, turns
attestations into finality, and stands by its journal after a crash. The daemon and the simulated
network in the tests both drive this object: give it inputs, then `step.take()` what they caused.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from dflc_node.consensus.broadcast import Broadcast
from dflc_node.consensus.context import Context, Member, Terms
from dflc_node.consensus.step import Checkpoint, Entered, Job, Observe, Retire
from dflc_node.consensus.subset import CommonSubset
from dflc_node.consensus.tally import Senders
from dflc_node.ledger.state import Snapshot, State
from dflc_node.ledger.transition import check_culprits
from dflc_node.replica.finality import Finality
from dflc_node.replica.stored import Stored, check_can_recover, live_rounds
from dflc_node.wire.blobs import Blob
from dflc_node.wire.faults import Fault
from dflc_node.wire.messages import (
    Attest,
    Ballot,
    BVal,
    Certificate,
    Header,
    Parcel,
    Proof,
    Proposal,
    Shard,
    Status,
    Vote,
    Want,
)

# If a node voted in round r, a quorum had entered r - 1, each certain of r - 3 or later.
# Any Q of its peers include an honest one of those.
OBSERVED_ROUNDS = 3


class Replica:
    def __init__(
        self,
        member: Member,
        broadcast: type[Broadcast],
        terms: Callable[[State], Terms],
        stored: Stored,
        last_round: float = math.inf,
    ) -> None:
        self._member = member
        self._broadcast = broadcast
        self._terms = terms
        self._last_round = last_round
        self._me = member.signer.index
        self._roster = member.signer.roster
        self.step = member.step
        self._states = {state.round: state for state in stored.states}
        self.state = stored.states[-1]
        self.finality = Finality(member.signer, self.step, stored.states, stored.certificate)
        self._journal = dict(stored.journal)  # of rounds not yet opened
        self.observing = stored.observing
        self.rounds: dict[int, CommonSubset] = {}
        self.round = 0  # the newest that is live
        self._early: dict[Hashable, tuple[int, Vote | Want | Parcel]] = {}
        self._proposal: tuple[int, Blob] | None = None
        self._announced: dict[int, int | None] = {}  # the round of each connected peer
        self.heard: set[int] = set()  # the peers that have sent a status since this node started
        self.finals: dict[int, int] = {}  # the last final round that each peer has claimed
        self._signed = {  # this node's own headers in the journal
            item.label.header
            for items in stored.journal.values()
            for item in items
            if isinstance(item, Parcel) and isinstance(item.label, Proposal)
            if item.label.proposer == self._me
        }
        self._status: Status | None = None
        self._advance()

    # Peers

    def connected(self, peer: int) -> None:
        self.disconnected(peer)
        self._announced[peer] = None
        yours = self._member.evidence.newest.get(peer)
        self.step.send.append(((peer,), Status(self.round, self.finality.final, yours)))
        self.step.send += [((peer,), attest) for attest in self.finality.own()]

    def disconnected(self, peer: int) -> None:
        self._announced.pop(peer, None)
        for live in self.rounds.values():
            live.dismiss(peer)

    def receive(self, senders: Senders, message: Vote | Want | Parcel | Attest | Status) -> None:
        if type(message) is Status:
            for sender in senders:
                self._on_status(sender, message)
        elif type(message) is Attest:
            for sender in senders:
                self.finality.on_attest(sender, message)
            self._advance()
        elif live := self.rounds.get(round := message.round):
            live.receive(senders, message)
        elif round == self.round + 1:
            for sender in senders:
                self._hold(sender, message)

    # This node's own work

    def wants_proposal(self) -> bool:
        """Whether to train for the round after the current state."""
        round = self.state.round + 1
        return (
            round <= self._last_round
            and self._votes_in(round)
            and self._me not in self.state.excluded
            and not any(header.round == round for header in self._signed)
        )

    def accusations(self) -> tuple[Proof, ...]:
        """The proofs to carry in the next proposal."""
        proofs, excluded = self._member.evidence.proofs, self.state.excluded
        check_culprits(proofs.keys() | excluded, self._roster.quorums)
        return tuple(proofs[culprit] for culprit in sorted(proofs.keys() - excluded))

    def propose(self, round: int, payload: Blob) -> None:
        """An update that has missed its round is dropped."""
        if round == self.state.round + 1:
            self._proposal = (round, payload)
            self._advance()

    def finish(self, job: Job, result: Any) -> None:
        if live := self.rounds.get(job.round):
            live.finish(job, result)

    def close(self, round: int) -> None:
        if live := self.rounds.get(round):
            live.close()

    def repair(self, round: int, proposer: int) -> None:
        if round > self.state.round:
            self.rounds[round].repair(proposer)

    def computed(self, snapshot: Snapshot) -> bool:
        """Take the state of a round that was decided here. False if it comes too late."""
        return self._extend([snapshot.state], snapshot, None)

    def adopt(self, states: list[State], snapshot: Snapshot, certificate: Certificate) -> bool:
        """Take a certified checkpoint, with the chain of states that ends in it."""
        return self._extend(states, snapshot, certificate)

    def _extend(
        self, states: list[State], snapshot: Snapshot, certificate: Certificate | None
    ) -> bool:
        new = [state for state in states if state.round > self.state.round]
        if not new:
            return False
        self.finality.check(self.state, new[0].parent)
        self.step.persist.append(Checkpoint(new, snapshot.blobs))
        self.state = new[-1]
        self._states = {s.round: s for s in [*self._states.values(), *new][-3:]}
        attest = self.finality.on_state(self.state, certificate)
        self.step.send.append((tuple(self._announced), attest))
        self._advance()
        return True

    # The window of live rounds

    def _advance(self) -> None:
        done = self.state.round
        settled = self.finality.final_round >= done - 1
        newest = done + 1 if settled and done < self._last_round else done
        if newest > self.round:
            self._enter(newest, live_rounds(done, self.finality.final_round).start)
        if self._proposal and self._proposal[0] == self.round:
            self.rounds[self.round].propose(self._proposal[1])
            self._proposal = None
        status = Status(self.round, self.finality.final, None)
        if status != self._status:
            self._status = status
            self.step.send.append((tuple(self._announced), status))

    def _enter(self, newest: int, oldest: int) -> None:
        self.rounds = {round: live for round, live in self.rounds.items() if round >= newest - 1}
        self.step.persist.append(Retire(newest - 1))
        first, self.round = max(self.round + 1, oldest), newest
        for round in range(first, newest + 1):
            terms = self._terms(self._states[round - 1])
            context = Context(self._member, terms, voting=self._votes_in(round))
            self.rounds[round] = CommonSubset(context, self._broadcast)
            self.rounds[round].restore(self._journal.pop(round, ()))
        for peer in self._announced:
            self._admit(peer)
        early, self._early = self._early, {}
        alike = defaultdict(set)
        for sender, message in early.values():
            alike[message].add(sender)
        for message, senders in alike.items():
            self.receive(senders, message)
        self.step.events.append(Entered(newest))

    def _admit(self, peer: int) -> None:
        if (theirs := self._announced[peer]) is not None:
            for round, live in self.rounds.items():
                if abs(round - theirs) <= 1:
                    live.admit(peer)

    def _hold(self, sender: int, message: Vote | Want | Parcel) -> None:
        """Store a message for the next round unjudged. A sender has a fixed number of slots."""
        where = message.label if isinstance(message, Parcel) else message
        detail: Hashable = None
        if isinstance(where, Ballot):
            detail = (where.epoch, isinstance(where, BVal) and where.bit)
        elif isinstance(where, Want):
            detail = where.whole
        elif isinstance(where, Shard) and where.index == sender:
            detail = "echo"
        elif isinstance(message, Parcel) and message.proposer != sender:
            return
        if message.proposer < self._roster.quorums.nodes:
            self._early.setdefault(
                (sender, type(where), message.proposer, detail), (sender, message)
            )

    def _on_status(self, sender: int, status: Status) -> None:
        if sender not in self._announced:
            return
        if self._announced[sender] is None and status.yours:
            self._on_own_header(sender, status.yours)
        self._announced[sender] = max(self._announced[sender] or 0, status.round)
        if (certificate := status.certificate) and self.finality.on_certificate(
            sender, certificate
        ):
            self.finals[sender] = max(self.finals.get(sender, 0), certificate.round)
        self.heard.add(sender)
        if self.finality.forgotten and self._votes_in(self.finality.forgotten):
            self._forget()
        if self.observing is None and len(self.heard) >= self._roster.quorums.quorum:
            self._observe(self.finality.certified_round + OBSERVED_ROUNDS)
        self._admit(sender)
        self._advance()

    # A node that has forgotten what it signed

    def _on_own_header(self, sender: int, header: Header) -> None:
        if header.proposer != self._me or not self._roster.valid_header(header):
            self.step.faults.append((sender, Fault.BAD_SIGNATURE))
            return
        live = self.rounds.get(header.round)
        known = header in self._signed or (live is not None and live.header == header)
        if header.round >= min(self.rounds) and not known and self._votes_in(header.round):
            self._forget()

    def _forget(self) -> None:
        check_can_recover(self._roster.quorums, "a peer holds a signature that this home lacks")
        self._observe(None)
        for live in self.rounds.values():
            live.context.voting = False

    def _observe(self, through: int | None) -> None:
        self.observing = through
        self.step.persist.append(Observe(through))

    def _votes_in(self, round: int) -> bool:
        return self.observing is not None and round > self.observing
