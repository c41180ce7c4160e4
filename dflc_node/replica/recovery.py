"""Whether a node that starts may vote, although its home may be damaged or from a backup.

A node that has forgotten a vote could contradict it, and one that has forgotten a proposal would be
excluded for good. A home cannot tell that it is out of date, so its peers remember for it: each
batch of votes goes out behind a *mark* of the journal's length, and peers hand the highest back.

A starting node signs nothing until it has taken two steps.

1. It hears Q - 1 peers, and compares their marks with its journal.
2. It numbers this run, and Q - 1 peers store that number. Any Q - 1 that a later run hears include
   an honest one of those, so a copy of the stopped home is always found out.

If a mark shows entries that the journal lacks, or the journal is damaged, the node *observes*: it
follows the rounds in which it may have voted, and takes no part in them. If there is only doubt, as
after `--recover` or a run that it does not know of, and its peers are not going on without it, the
word of all of them clears it.
"""

from dflc_node.consensus.step import JournalEntry, PeerMarks, Standing, Step
from dflc_node.replica.stored import Stored
from dflc_node.wire.faults import Fault
from dflc_node.wire.messages import Mark, Status
from dflc_node.wire.signing import Signer

# If a node voted in round r, a quorum had entered r - 1, each certain of r - 3 or later.
# Any Q of its peers include an honest one of those.
OBSERVED_ROUNDS = 3


class Recovery:
    """What one node knows that it has said before, and the marks that it keeps for its peers."""

    def __init__(self, signer: Signer, step: Step, stored: Stored) -> None:
        self._signer = signer
        self._quorums = signer.membership.quorums
        self._step = step
        self._found = {round: len(items) for round, items in stored.journal.items()}
        self._entries = dict(self._found)
        self._run = self._highest_run = stored.standing.run
        self._own_runs: set[int] = set()  # the numbers that this process has taken
        self._witnesses: set[int] = set()  # the peers that have stored one of them
        self._acknowledged: set[int] = set()  # the peers whose run was stored, on this connection
        self._through = stored.standing.observing
        self._lost = stored.damaged
        self._forgotten = 0  # the newest round of which a peer holds more than the journal
        self._stored_doubt = stored.standing.doubted
        self.doubted = stored.standing.doubted or stored.damaged or stored.recover
        self.marks = dict(stored.standing.marks)
        self.statuses: dict[int, Status] = {}  # each peer's newest, since this node started
        self.cleared = False  # it may open rounds
        if self._lost:
            self._persist()

    @property
    def observing(self) -> int | None:
        """The last round in which not to vote, or None while that is not known."""
        return None if self._lost else self._through

    def votes_in(self, round: int) -> bool:
        return not self._lost and round > self._through

    def observers(self, round: int) -> set[int]:
        """The nodes, this one included, that will not vote in that round or cannot tell yet."""
        said = {peer: status.observing for peer, status in self.statuses.items()}
        said[self._signer.index] = self.observing
        return {node for node, through in said.items() if through is None or through >= round}

    @property
    def unheard(self) -> set[int]:
        return set(range(self._quorums.nodes)) - self.statuses.keys() - {self._signer.index}

    def connected(self, peer: int) -> None:
        self._acknowledged.discard(peer)
        if self._own_runs:
            self._step.send.append(((peer,), self._mark()))

    def on_mark(self, peer: int, mark: Mark) -> bool:
        """Return whether to hand it back now, which tells the peer that its run is stored."""
        held = self.marks.get(peer)
        if held is None or mark > held:
            self.marks[peer] = mark
        if (held and held.run >= mark.run) or peer in self._acknowledged:
            return False
        self._acknowledged.add(peer)
        self._persist()
        return True

    def on_own_mark(self, peer: int, mark: Mark, oldest_live: int) -> None:
        if not self._signer.made(mark):
            self._step.faults.append((peer, Fault.BAD_SIGNATURE))
        elif mark.run in self._own_runs:
            self._witnesses.add(peer)
        else:
            self.doubted |= mark.run > self._run and not self.cleared
            self._highest_run = max(self._highest_run, mark.run)
            claims = (mark.round - 1, mark.entries_before), (mark.round, mark.entries)
            for round, entries in claims:
                if round >= oldest_live and entries > self._found.get(round, 0):
                    self.forgot(round)

    def forgot(self, round: int) -> None:
        """A peer holds something that this node said in that round, and the journal does not."""
        if round > self._through:
            self._forgotten = max(self._forgotten, round)
            if not self._lost:
                self._lost = self.doubted = True
                self._persist()

    def review(self, certified: int) -> None:
        """Take every step that what the peers have said allows."""
        if self.doubted and not self._settle(certified):
            return
        needed = self._quorums.quorum - 1
        if len(self.statuses) >= needed and (not self._own_runs or self._highest_run > self._run):
            self._run = self._highest_run = self._highest_run + 1
            self._own_runs.add(self._run)
            self._persist()
            self._step.send.append((tuple(self.statuses), self._mark()))
        self.cleared |= bool(self._own_runs) and len(self._witnesses) >= needed

    def seal(self, batch: Step, peers: tuple[int, ...]) -> None:
        """Put this node's mark before a batch's votes, and journal the peers' marks with them."""
        if rounds := [item.round for item in batch.persist if type(item) is JournalEntry]:
            for round in set(rounds):
                self._entries[round] = self._entries.get(round, 0) + rounds.count(round)
            newest = max(self._entries)
            self._entries = {r: n for r, n in self._entries.items() if r >= newest - 1}
            recent = {peer: mark for peer, mark in self.marks.items() if mark.round >= newest - 2}
            batch.persist.append(PeerMarks(max(rounds), recent))
            batch.send.insert(0, (peers, self._mark()))

    def _settle(self, certified: int) -> bool:
        """Find the last round in which this node may have voted. False if it is too soon."""
        observers = self.observers(certified + 1)
        voters = [peer for peer, s in self.statuses.items() if s.round and peer not in observers]
        if len(voters) >= self._quorums.quorum:
            through = certified + OBSERVED_ROUNDS
        elif not self.unheard and not self._lost:
            through = 0
        # Rounds cannot go on without this node, and nobody holds anything of its in the next.
        elif len(observers) > self._quorums.faulty and not (self.unheard or self.cleared):
            if (through := self._forgotten) > certified:
                return False
        else:
            return False
        self._through, self._lost, self.doubted = max(self._through, through), False, False
        self._persist()
        return True

    def _mark(self) -> Mark:
        newest = max(self._entries, default=0)
        entries = self._entries.get(newest, 0), self._entries.get(newest - 1, 0)
        return self._signer.mark(self._run, newest, *entries)

    def _persist(self) -> None:
        """`--recover` is not stored, so that running again without it takes it back."""
        self._stored_doubt = self._lost or (self._stored_doubt and self.doubted)
        standing = Standing(self._run, self._through, self._stored_doubt, dict(self.marks))
        self._step.persist.append(standing)
