"""Whole schedules that stalled other implementations. A, B and C are honest, and X is not."""

import pytest

from dflc_node.wire.messages import BOTH, ONLY, Aux, BVal, CoinShare, Conf, Term
from tests.consensus.scripted import Voter
from tests.schedules.keys import keyring

A, B, C, X = range(4)


class Adversary:
    def __init__(self, round=1):
        self.round = round
        self.voters = [Voter(4, me, round) for me in (A, B, C)]

    def pass_on(self, senders, receiver, wanted=lambda vote: True):
        self.voters[receiver].hear_self()
        for sender in set(senders) - {receiver}:
            for vote in filter(wanted, self.voters[sender].sent()):
                self.voters[receiver].hear([sender], vote)
        self.voters[receiver].hear_self()

    def say(self, receiver, kind, epoch, value):
        self.voters[receiver].hear([X], kind(self.round, 0, epoch, value))
        self.voters[receiver].hear_self()

    def admit(self, receiver, epoch, bit):
        if (epoch, bit) == (0, 1):
            self.voters[receiver].agreement.accept()
        else:
            self.say(receiver, BVal, epoch, bit)
        self.pass_on((A, B, C), receiver, lambda v: v == BVal(self.round, 0, epoch, bit))

    def coin(self, epoch):
        """As early as it can be known: from X's share and one honest one."""
        if epoch % 3 < 2:
            return 1 - epoch % 3
        own = keyring(4).coins[X]
        (honest,) = (vote for vote in self.voters[A].sent(CoinShare) if vote.epoch == epoch)
        return own.combine({A: honest.share, X: own.share(own.name(self.round, 0, epoch))})

    def split(self, epoch):
        """Let A and B see both bits, learn the coin, and then show C only the other bit."""
        self.admit(A, epoch, 0)
        self.admit(B, epoch, 1)
        self.admit(A, epoch, 1)
        self.admit(B, epoch, 0)
        for kind, value in ((Aux, 0), (Conf, BOTH), (CoinShare, None)):
            for node in (A, B):
                if value is not None:
                    self.say(node, kind, epoch, value)
                self.pass_on((A, B), node, lambda v, k=kind: type(v) is k and v.epoch == epoch)
        other = 1 - self.coin(epoch)
        self.admit(C, epoch, other)
        self.say(C, Aux, epoch, other)
        self.say(C, Conf, epoch, ONLY[other])
        self.pass_on((A, B), C, lambda v: type(v) is not BVal and v.epoch == epoch)
        for node in (A, B, C):  # the network must deliver in the end
            self.pass_on((A, B, C), node, lambda vote: vote.epoch <= epoch)

    def estimates(self, epoch):
        firsts = (next(v for v in voter.sent(BVal) if v.epoch == epoch) for voter in self.voters)
        return {vote.bit for vote in firsts}

    def fall_silent(self):
        for _ in range(100):
            for node in (A, B, C):
                self.pass_on((A, B, C), node)
            if all(voter.agreement.halted for voter in self.voters):
                break
        return [voter.agreement.decision for voter in self.voters]


@pytest.mark.parametrize("round", range(1, 7))
def test_learning_the_coin_early_does_not_keep_the_estimates_split(round):
    adversary = Adversary(round)
    for node in (A, C):
        adversary.voters[node].agreement.reject()
    for epoch in (0, 1):  # fixed coins are known, so the attack works there
        adversary.split(epoch)
        assert adversary.estimates(epoch + 1) == {0, 1}
    adversary.split(2)
    coin = adversary.coin(2)
    assert adversary.estimates(3) == {coin}
    assert adversary.fall_silent() == [coin] * 3


def test_the_rest_finish_after_one_node_has_decided():
    adversary = Adversary()
    adversary.voters[C].agreement.reject()
    adversary.voters[B].agreement.reject()
    adversary.admit(C, 0, 0)
    for node in (A, B, C):
        adversary.admit(node, 0, 1)
    adversary.say(A, Aux, 0, 1)
    adversary.pass_on([B], A, lambda vote: type(vote) is Aux)
    assert [len(voter.sent(Term)) for voter in adversary.voters] == [1, 0, 0]
    adversary.admit(B, 0, 0)
    assert adversary.fall_silent() == [1, 1, 1]
