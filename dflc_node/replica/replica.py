"""The protocol across rounds, as a state machine with no I/O and no clock.

It keeps the two newest rounds live, tells each peer only what that peer can take, turns
attestations into finality, and stands by its journal after a crash. Give it inputs, then
`step.take()` what they caused.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from itertools import chain
from typing import Any

from dflc_node.consensus.broadcast import Broadcast
from dflc_node.consensus.context import Context, LocalIdentity, RoundConfig
from dflc_node.consensus.step import Checkpoint, Entered, Job, Retire, Step
from dflc_node.consensus.subset import CommonSubset
from dflc_node.consensus.tally import Senders
from dflc_node.ledger.state import Snapshot, State
from dflc_node.ledger.transition import check_culprits
from dflc_node.replica.finality import Finality
from dflc_node.replica.recovery import Recovery
from dflc_node.replica.stored import Stored, live_rounds
from dflc_node.wire.blobs import Blob
from dflc_node.wire.faults import Fault
from dflc_node.wire.messages import (
    EPOCH_WINDOW,
    Attest,
    Ballot,
    BulkMessage,
    BVal,
    Certificate,
    FetchPayload,
    Header,
    Mark,
    Proof,
    Proposal,
    Shard,
    Status,
    Vote,
)


class Replica:
    """One node's whole part in the protocol. It opens no round until `recovery` has cleared it."""

    def __init__(
        self,
        identity: LocalIdentity,
        broadcast: type[Broadcast],
        config: Callable[[State], RoundConfig],
        stored: Stored,
        last_round: float = math.inf,
    ) -> None:
        self._identity = identity
        self._broadcast = broadcast
        self._config = config
        self._last_round = last_round
        self._me = identity.signer.index
        self._membership = identity.signer.membership
        self.step = identity.step
        self.states = {state.round: state for state in stored.states}
        self.state = stored.states[-1]
        self.finality = Finality(identity.signer, self.step, stored.states, stored.certificate)
        self._journal = dict(stored.journal)  # of rounds not yet opened
        self.recovery = Recovery(identity.signer, self.step, stored)
        self._started = False
        self.live: dict[int, CommonSubset] = {}
        self.round = 0  # the newest that is live
        self._early: dict[Hashable, tuple[int, Vote | FetchPayload | BulkMessage]] = {}
        self._proposal: tuple[int, Blob] | None = None
        self._announced: dict[int, int | None] = {}  # the round of each connected peer
        self.finals: dict[int, int] = {}  # the last final round that each peer has claimed
        self._signed: set[Header] = set()  # this node's own headers in the journal
        for item in chain.from_iterable(stored.journal.values()):
            if isinstance(item, BulkMessage) and isinstance(item.head, Proposal | Shard):
                identity.evidence.witness(item.head.header)
                if item.proposer == self._me:
                    self._signed.add(item.head.header)
        self._oldest_live = stored.states[0].round + 1
        self._status: Status | None = None

    def start(self) -> None:
        """The checkpoint is whole, and the peers that can be reached have had their say."""
        self._started = True
        self._advance()

    def seal(self, batch: Step) -> None:
        """Call it on all that goes to disk in one commit, and is then sent."""
        self.recovery.seal(batch, tuple(self._announced))

    # Peers

    def connected(self, peer: int) -> None:
        self.disconnected(peer)
        self._announced[peer] = None
        self._hand_back(peer)
        self.recovery.connected(peer)
        self.step.send += [((peer,), attest) for attest in self.finality.own()]

    def disconnected(self, peer: int) -> None:
        self._announced.pop(peer, None)
        for live in self.live.values():
            live.dismiss(peer)

    def receive(
        self, senders: Senders, message: Vote | FetchPayload | BulkMessage | Attest | Status | Mark
    ) -> None:
        if type(message) is Status:
            for sender in senders:
                self._on_status(sender, message)
        elif type(message) is Mark:
            for sender in senders:
                if self.recovery.on_mark(sender, message):
                    self._hand_back(sender)
        elif type(message) is Attest:
            for sender in senders:
                self.finality.on_attest(sender, message)
            self._advance()
        elif live := self.live.get(round := message.round):
            live.receive(senders, message)
        elif round == self.round + 1:
            for sender in senders:
                self._hold(sender, message)

    # This node's own work

    @property
    def last_round(self) -> float:
        return min(self._last_round, self.state.round) if self.state.last else self._last_round

    def wants_proposal(self) -> bool:
        """Whether to train for the round after the current state."""
        round = self.state.round + 1
        return (
            round <= self.last_round
            and (self.recovery.votes_in(round) or not self.recovery.cleared)
            and self._me not in self.state.excluded
            and not any(header.round == round for header in self._signed)
        )

    def awaited(self) -> set[int]:
        """The proposers without whose updates the next state would leave the model as it is."""
        round = self.state.round + 1
        live = self.live.get(round)
        return live.awaited(self.recovery.observers(round)) if live else set()

    def accusations(self) -> tuple[Proof, ...]:
        """The proofs to carry in the next proposal."""
        proofs, excluded = self._identity.evidence.proofs, self.state.excluded
        check_culprits(proofs.keys() | excluded, self._membership.quorums)
        return tuple(proofs[culprit] for culprit in sorted(proofs.keys() - excluded))

    def propose(self, round: int, payload: Blob) -> None:
        """An update that has missed its round is dropped."""
        if round == self.state.round + 1:
            self._proposal = (round, payload)
            self._advance()

    def finish(self, job: Job, result: Any) -> None:
        if live := self.live.get(job.round):
            live.finish(job, result)

    def close(self, round: int) -> None:
        if live := self.live.get(round):
            live.close()

    def repair(self, round: int, proposer: int) -> None:
        if round > self.state.round:
            self.live[round].repair(proposer)

    def computed(self, snapshot: Snapshot) -> bool:
        """Take the state of a round that was decided here. False if it comes too late."""
        return self._extend([snapshot.state], snapshot, None)

    def adopt(self, states: list[State], snapshot: Snapshot, certificate: Certificate) -> bool:
        """Take a certified checkpoint, with the chain of states that ends in it."""
        return self._extend(states, snapshot, certificate)

    def mend(self, snapshot: Snapshot) -> None:
        """Take the blobs of the current state, which the disk had lost."""
        self.step.persist.append(Checkpoint([self.state], snapshot.blobs))

    def _extend(
        self, states: list[State], snapshot: Snapshot, certificate: Certificate | None
    ) -> bool:
        new = [state for state in states if state.round > self.state.round]
        if not new:
            return False
        self.finality.check(self.state, new[0].parent)
        self.step.persist.append(Checkpoint(new, snapshot.blobs))
        self.state = new[-1]
        self.states = {s.round: s for s in [*self.states.values(), *new][-3:]}
        attest = self.finality.on_state(self.state, certificate)
        self.step.send.append((tuple(self._announced), attest))
        self._advance()
        return True

    # The window of live rounds

    def _advance(self) -> None:
        done, certified = self.state.round, self.finality.certified_round
        if self._started:
            self.recovery.review(certified)
        settled = self.finality.final_round >= done - 1
        newest = done + 1 if settled and done < self.last_round else done
        if newest > self.round and newest >= self._oldest_live and self.recovery.cleared:
            self._enter(newest, live_rounds(done, self.finality.final_round).start)
        if self._proposal and self._proposal[0] == self.round:
            if self.round > certified:  # or it is too late, and this node may have proposed before
                self.live[self.round].propose(self._proposal[1])
            self._proposal = None
        status = Status(self.round, self.finality.final, self.recovery.observing)
        if status != self._status:
            self._status = status
            self.step.send.append((tuple(self._announced), status))

    def _enter(self, newest: int, oldest: int) -> None:
        self.live = {round: live for round, live in self.live.items() if round >= newest - 1}
        self.step.persist.append(Retire(newest - 1))
        first, self.round = max(self.round + 1, oldest, self._oldest_live), newest
        self._journal = {r: items for r, items in self._journal.items() if r >= first}
        for round in range(first, newest + 1):
            config = self._config(self.states[round - 1])
            context = Context(self._identity, config, voting=self.recovery.votes_in(round))
            self.live[round] = CommonSubset(context, self._broadcast)
            self.live[round].restore(self._journal.pop(round, ()))
        self._oldest_live = min(self.live)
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
        if theirs := self._announced[peer]:
            for round, live in self.live.items():
                if abs(round - theirs) <= 1:
                    live.admit(peer)

    def _hold(self, sender: int, message: Vote | FetchPayload | BulkMessage) -> None:
        """Store a message for the next round unjudged. A sender has a fixed number of slots."""
        where = message.head if isinstance(message, BulkMessage) else message
        detail: Hashable = None
        if isinstance(where, Ballot):
            if where.epoch > EPOCH_WINDOW:
                return
            detail = (where.epoch, isinstance(where, BVal) and where.bit)
        elif isinstance(where, FetchPayload):
            detail = where.whole
        elif isinstance(where, Shard) and where.index == sender:
            detail = "echo"
        elif isinstance(message, BulkMessage) and message.proposer != sender:
            return
        if message.proposer < self._membership.quorums.nodes:
            self._early.setdefault(
                (sender, type(where), message.proposer, detail), (sender, message)
            )

    def _on_status(self, sender: int, status: Status) -> None:
        if sender not in self._announced:
            return
        if status.your_header:
            self._on_own_header(sender, status.your_header)
        if status.your_mark:
            self.recovery.on_own_mark(sender, status.your_mark, self._oldest_live)
        for round, live in self.live.items():
            live.context.voting &= self.recovery.votes_in(round)
        self._announced[sender] = max(self._announced[sender] or 0, status.round)
        if (certificate := status.certificate) and self.finality.on_certificate(
            sender, certificate
        ):
            self.finals[sender] = max(self.finals.get(sender, 0), certificate.round)
        self.recovery.statuses[sender] = status
        self._admit(sender)
        self._advance()

    # What a node may have forgotten

    def arrived(self, sender: int, message: BulkMessage) -> None:
        """Note a proposal before it waits its turn: its sender may restart, and ask, meanwhile."""
        head = message.head
        if not isinstance(head, Proposal | Shard) or head.proposer != sender:
            return
        if self._membership.valid_header(head.header):
            self._identity.evidence.witness(head.header)

    def _hand_back(self, peer: int) -> None:
        held = self._identity.evidence.newest.get(peer), self.recovery.marks.get(peer)
        status = Status(self.round, self.finality.final, self.recovery.observing, *held)
        self.step.send.append(((peer,), status))

    def _on_own_header(self, sender: int, header: Header) -> None:
        """A proposal travels apart from its mark, and a peer may hold it from a third node."""
        if header.proposer != self._me or not self._membership.valid_header(header):
            self.step.faults.append((sender, Fault.BAD_SIGNATURE))
            return
        live = self.live.get(header.round)
        known = header in self._signed or (live is not None and live.header == header)
        if header.round >= self._oldest_live and not known:
            self.recovery.forgot(header.round)
