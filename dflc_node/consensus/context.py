"""What the broadcasts and agreements of one round share."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from dflc_node.consensus.coin import Coin
from dflc_node.consensus.step import Job, JournalEntry, Step
from dflc_node.wire.blobs import Blob, MakeBlob
from dflc_node.wire.faults import Fault
from dflc_node.wire.membership import Membership
from dflc_node.wire.messages import BulkMessage, Estimate, Header, Message, Proof, Vote
from dflc_node.wire.signing import Signer

T = TypeVar("T")


@dataclass(slots=True)
class Evidence:
    """What signed headers have shown. It outlives their rounds."""

    newest: dict[int, Header] = field(default_factory=dict)  # by signer
    proofs: dict[int, Proof] = field(default_factory=dict)  # by culprit

    def witness(self, header: Header) -> None:
        """Take note of a header whose signature is valid."""
        known = self.newest.get(header.proposer)
        if known is None or known.round < header.round:
            self.newest[header.proposer] = header


@dataclass(slots=True)
class LocalIdentity:
    """This node, as it takes part in every round."""

    signer: Signer
    coin: Coin
    make_blob: MakeBlob
    step: Step = field(default_factory=Step)
    evidence: Evidence = field(default_factory=Evidence)


@dataclass(frozen=True, slots=True)
class RoundConfig:
    """What the parent state fixes for a round."""

    membership: Membership
    round: int
    parent: bytes
    excluded: frozenset[int]
    check: Callable[[Blob], Fault | None]  # a function of the payload and the parent state alone
    usable: Callable[[Blob], bool] = bool  # whether a valid payload holds an update
    needed: int = 0  # how many of those it takes to move the model


class Context:
    """The one way out of a round: whatever is voted is journalled, sent, and remembered."""

    def __init__(self, identity: LocalIdentity, config: RoundConfig, *, voting: bool) -> None:
        self.identity = identity
        self.config = config
        self.voting = voting
        self.step = identity.step
        self.membership = config.membership
        self.quorums = self.membership.quorums
        self.me = identity.signer.index
        self.round = config.round
        self.listeners = frozenset[int]()  # the peers that can take this round's messages now
        self.history: list[tuple[int | None, Message]] = []  # to one peer, or to all
        self.own: deque[Vote | BulkMessage] = deque()  # sent to all, and not yet heard by this node

    def keep(self, item: Vote | Estimate | BulkMessage) -> None:
        if self.voting:
            self.step.persist.append(JournalEntry(self.round, item))

    def vote(self, vote: Vote | BulkMessage) -> None:
        self.keep(vote)
        self.repeat(vote)

    def repeat(self, vote: Vote | BulkMessage) -> None:
        """Send a vote that is already journalled."""
        if self.voting:
            self.history.append((None, vote))
            self.step.send.append((self.listeners, vote))
            self.own.append(vote)

    def tell(self, peer: int, message: Message) -> None:
        """Send to one peer, now and again whenever it reconnects."""
        self.history.append((peer, message))
        self.answer(peer, message)

    def answer(self, peer: int, message: Message) -> None:
        """Send to one peer, once. If the connection breaks it will ask again."""
        if peer in self.listeners:
            self.step.send.append(((peer,), message))

    def blame(self, peer: int, fault: Fault) -> None:
        self.step.faults.append((peer, fault))

    def blame_all(self, peers: Iterable[int], fault: Fault) -> None:
        for peer in peers:
            self.blame(peer, fault)

    def job(
        self, proposer: int, cost: int, work: Callable[[], T], then: Callable[[T], Any]
    ) -> None:
        self.step.jobs.append(Job(self.round, proposer, cost, work, then))
