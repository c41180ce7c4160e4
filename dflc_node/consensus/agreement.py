"""Binary agreement on one proposal (Mostefaoui, Moumen and Raynal, with a CONF step).

In each epoch a bit is *admitted* once 2F + 1 nodes back it, so only an honest node's estimate is
admitted, and relaying at F + 1 makes every honest node admit it in the end. Each node then names
one admitted bit in AUX, and waits for Q of those.

Safety: two quorums share an honest node, so no two nodes see Q votes for different single bits. A
node decides b when it sees only b and the coin is b. Everyone else then sees only b or takes the
coin, so b is the only estimate from there on.

Termination: the first two coins of every three are fixed, which ends the usual cases without
cryptography. The third is unpredictable until an honest node holds Q CONF. By then the one bit
that anyone can still see alone is settled, so with chance 1/2 the coin unites all estimates.

Epoch 0 differs in one way: 1 is admitted when the broadcast commits, which has the same two
properties as 2F + 1 BVAL and saves a message delay.

Memory: a node drops ballots from more than EPOCH_WINDOW epochs ahead, or a faulty peer could fill
every epoch. Its AUX shows that it can take the next epoch, so peers repeat their ballots of it.
"""

from collections import defaultdict
from itertools import product

from dflc_node.consensus.context import Context
from dflc_node.consensus.tally import Senders, Tally
from dflc_node.wire.faults import Fault
from dflc_node.wire.messages import (
    BOTH,
    EPOCH_WINDOW,
    MAX_EPOCHS,
    ONLY,
    Aux,
    BVal,
    CoinShare,
    Conf,
    Estimate,
    Term,
)

AgreementVote = BVal | Aux | Conf | CoinShare | Term
_FIXED_COINS = (1, 0, None)


class _Epoch:
    __slots__ = ("admitted", "aux", "backed", "backers", "cast", "conf", "shares", "verified")

    def __init__(self) -> None:
        self.backers = set[int](), set[int]()  # for each bit, who sent BVAL
        self.backed = 0  # the set of bits for which this node sent BVAL
        self.admitted = 0  # a set of bits
        self.aux: Tally[int] = Tally()  # sets of bits, like CONF, so that one rule reads both
        self.conf: Tally[int] = Tally()
        self.shares: Tally[bytes] = Tally()
        self.verified: dict[int, bool] = {}
        self.cast: list[BVal | Aux | Conf | CoinShare] = []  # by this node


class Agreement:
    def __init__(self, context: Context, proposer: int) -> None:
        self._context = context
        self._quorums = context.quorums
        self._proposer = proposer
        self._epochs: defaultdict[int, _Epoch] = defaultdict(_Epoch)
        self._latest_heard = 0
        self._next_estimate: int | None = None  # set once the current epoch is finished
        self._terms: Tally[int] = Tally()
        self.epoch = 0
        self.decision: int | None = None
        self.halted = False

    def accept(self) -> None:
        """The proposer's broadcast has committed."""
        self._epochs[0].admitted |= ONLY[1]
        self._advance()

    def reject(self) -> None:
        """The proposer's grace is over."""
        if not self.halted and not self._epochs[0].admitted & ONLY[1]:
            self._back(0, 0)

    def on_ballot(self, senders: Senders, vote: BVal | Aux | Conf | CoinShare) -> None:
        if self.halted or vote.epoch > self.epoch + EPOCH_WINDOW:
            return
        epoch = self._epochs[vote.epoch]
        if type(vote) is Aux and vote.epoch >= EPOCH_WINDOW:
            self._repeat_epoch(vote.epoch + 1, senders - epoch.aux.voters)
        if type(vote) is BVal:
            self._on_bval(senders, vote, epoch)
        else:
            self._context.blame_all(self._record(senders, vote, epoch), Fault.CONFLICTING_VOTE)
        if vote.epoch > self._latest_heard:
            self._latest_heard = vote.epoch
        self._advance()

    def on_term(self, senders: Senders, bit: int) -> None:
        self._context.blame_all(self._terms.add(senders, bit), Fault.CONFLICTING_VOTE)
        if self._terms.count(bit) >= self._quorums.one_honest:
            self._decide(bit)
        # Only now will every honest node hear F + 1 TERM, and so need nothing more from here.
        if self._terms.count(bit) >= self._quorums.honest_majority:
            self.halted = True
            self._epochs.clear()

    def restore(self, item: AgreementVote | Estimate) -> None:
        """Take up something that this node journalled before it crashed."""
        if isinstance(item, Estimate):
            self.epoch = item.epoch
            return
        if isinstance(item, Term):
            self.decision = item.bit
        elif isinstance(item, BVal):
            self._epochs[item.epoch].backed |= ONLY[item.bit]
        if not isinstance(item, Term):
            self._epochs[item.epoch].cast.append(item)
        self._context.repeat(item)

    def _repeat_epoch(self, number: int, peers: Senders) -> None:
        """These peers may have dropped this node's ballots of that epoch, as too early."""
        if self._context.voting and number in self._epochs:
            for peer, vote in product(sorted(peers), self._epochs[number].cast):
                self._context.answer(peer, vote)

    @staticmethod
    def _record(senders: Senders, vote: Aux | Conf | CoinShare, epoch: _Epoch) -> Senders:
        if type(vote) is Aux:
            return epoch.aux.add(senders, ONLY[vote.bit])
        if type(vote) is Conf:
            return epoch.conf.add(senders, vote.bits)
        return epoch.shares.add(senders, vote.share)

    def _on_bval(self, senders: Senders, vote: BVal, epoch: _Epoch) -> None:
        if vote.epoch == 0 and vote.bit == 1:
            self._context.blame_all(senders, Fault.MALFORMED)
            return
        epoch.backers[vote.bit].update(senders)
        backers = len(epoch.backers[vote.bit])
        # In past epochs too: a slower node may still need this relay to leave the epoch.
        if backers >= self._quorums.one_honest:
            self._back(vote.epoch, vote.bit)
        if backers >= self._quorums.honest_majority:
            epoch.admitted |= ONLY[vote.bit]

    def _advance(self) -> None:
        """Finish as many epochs as the votes allow."""
        while not self.halted and self.epoch + 1 < MAX_EPOCHS:
            if self._next_estimate is None:
                if (outcome := self._finish(self._epochs[self.epoch])) is None:
                    return
                seen, coin = outcome
                self._next_estimate = coin if seen == BOTH else ONLY.index(seen)
                if seen == ONLY[coin]:
                    self._decide(coin)
            # A node that has decided goes on only when another has gone on.
            if self.decision is not None and self._latest_heard <= self.epoch:
                return
            self._enter(self.epoch + 1, self._next_estimate)

    def _finish(self, epoch: _Epoch) -> tuple[int, int] | None:
        """Vote through the current epoch. Return the bits seen and the coin, once known."""
        if not epoch.admitted:
            return None
        where = (self._context.round, self._proposer, self.epoch)
        if Aux not in map(type, epoch.cast):
            self._vote(epoch, Aux(*where, 1 if epoch.admitted & ONLY[1] else 0))
        if (seen := self._seen(epoch.aux, epoch.admitted)) is None:
            return None
        if (coin := _FIXED_COINS[self.epoch % 3]) is not None:
            return seen, coin
        if (seen := self._confirm(epoch, seen)) is None:
            return None
        name = self._context.identity.coin.name(*where)
        if CoinShare not in map(type, epoch.cast):
            self._context.step.counted.append("coin")
            self._vote(epoch, CoinShare(*where, self._context.identity.coin.share(name)))
        coin = self._toss(epoch, name)
        return None if coin is None else (seen, coin)

    def _confirm(self, epoch: _Epoch, seen: int) -> int | None:
        if Conf not in map(type, epoch.cast):
            self._vote(epoch, Conf(self._context.round, self._proposer, self.epoch, seen))
        return self._seen(epoch.conf, epoch.admitted)

    def _seen(self, votes: Tally[int], admitted: int) -> int | None:
        """Wait for Q votes within the admitted bits. One bit if Q name it alone, else both."""
        within = {bits: len(who) for bits, who in votes.backers.items() if bits & admitted == bits}
        if sum(within.values()) < self._quorums.quorum:
            return None
        return next((bits for bits, n in within.items() if n >= self._quorums.quorum), BOTH)

    def _toss(self, epoch: _Epoch, name: bytes) -> int | None:
        coin, valid = self._context.identity.coin, {}
        shares = ((one, share) for share, who in epoch.shares.backers.items() for one in who)
        for sender, share in shares:
            if sender not in epoch.verified:
                epoch.verified[sender] = coin.valid(name, sender, share)
                if not epoch.verified[sender]:
                    self._context.blame(sender, Fault.BAD_COIN)
            if epoch.verified[sender]:
                valid[sender] = share
            if len(valid) == self._quorums.one_honest:
                return coin.combine(valid)
        return None

    def _enter(self, number: int, estimate: int) -> None:
        self.epoch, self._next_estimate = number, None
        self._context.step.counted.append("epoch")
        self._back(number, estimate)
        self._context.keep(Estimate(self._context.round, self._proposer, number, estimate))

    def _back(self, number: int, bit: int) -> None:
        epoch = self._epochs[number]
        if not epoch.backed & ONLY[bit]:
            epoch.backed |= ONLY[bit]
            self._vote(epoch, BVal(self._context.round, self._proposer, number, bit))

    def _vote(self, epoch: _Epoch, vote: BVal | Aux | Conf | CoinShare) -> None:
        epoch.cast.append(vote)
        self._context.vote(vote)

    def _decide(self, bit: int) -> None:
        if self.decision is None:
            self.decision = bit
            self._context.vote(Term(self._context.round, self._proposer, bit))
