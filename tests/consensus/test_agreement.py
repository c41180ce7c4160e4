"""A test per rule of binary agreement, at N = 7: F + 1 = 3, and 2F + 1 = Q = 5."""

import pytest

from dflc_node.wire import frames
from dflc_node.wire.faults import Fault, FaultError
from dflc_node.wire.messages import (
    BOTH,
    EPOCH_WINDOW,
    ONLY,
    Aux,
    BVal,
    CoinShare,
    Conf,
    Estimate,
    Term,
)
from tests.consensus.scripted import Voter
from tests.schedules.keys import keyring

FIVE = range(1, 6)


def at_threshold_epoch(nodes=7):
    voter = Voter(nodes)
    voter.agreement.restore(Estimate(1, 0, 2, 1))
    return voter


def share(node, epoch=2):
    coin = keyring(7).coins[node]
    return CoinShare(1, 0, epoch, coin.share(coin.name(1, 0, epoch)))


def test_a_bit_is_relayed_at_f_plus_one_backers():
    voter = Voter()
    voter.hear([1, 2, 2, 2], BVal(1, 0, 0, 0))
    assert voter.sent() == []
    voter.hear([3], BVal(1, 0, 0, 0))
    assert voter.sent() == [BVal(1, 0, 0, 0)]


def test_a_bit_is_admitted_at_two_f_plus_one_backers():
    voter = Voter()
    voter.hear([1, 2, 3, 4], BVal(1, 0, 0, 0))
    assert voter.sent(Aux) == []
    voter.hear([5], BVal(1, 0, 0, 0))
    assert voter.sent(Aux) == [Aux(1, 0, 0, 0)]


def test_only_a_commit_admits_one_in_epoch_zero():
    voter = Voter()
    voter.hear(FIVE, BVal(1, 0, 0, 1))
    assert voter.sent() == []
    assert (1, Fault.MALFORMED) in voter.faults
    voter.agreement.accept()
    assert voter.sent() == [Aux(1, 0, 0, 1)]


def test_a_committed_proposal_is_not_voted_against():
    voter = Voter()
    voter.agreement.accept()
    voter.agreement.reject()
    assert voter.sent(BVal) == []


def test_an_epoch_ends_at_a_quorum_of_aux():
    voter = Voter()
    voter.agreement.accept()
    voter.hear([1, 2, 3, 4], Aux(1, 0, 0, 1))
    assert (voter.agreement.decision, voter.agreement.epoch) == (None, 0)
    voter.hear([5], Aux(1, 0, 0, 1))
    assert voter.sent(Term) == [Term(1, 0, 1)]


def test_aux_for_a_bit_counts_only_once_that_bit_is_admitted():
    voter = Voter()
    voter.agreement.accept()
    voter.hear([1, 2, 3, 4], Aux(1, 0, 0, 1))
    voter.hear([5], Aux(1, 0, 0, 0))
    assert voter.agreement.epoch == 0
    voter.hear(FIVE, BVal(1, 0, 0, 0))
    assert (voter.agreement.decision, voter.agreement.epoch) == (None, 1)
    assert BVal(1, 0, 1, 1) in voter.sent()


def test_a_lone_bit_that_differs_from_the_coin_becomes_the_estimate():
    voter = Voter()
    voter.hear(FIVE, BVal(1, 0, 0, 0))
    voter.hear(FIVE, Aux(1, 0, 0, 0))
    assert voter.agreement.decision is None
    assert voter.sent()[-1] == BVal(1, 0, 1, 0)


def test_bits_are_relayed_in_past_epochs():
    voter = at_threshold_epoch()
    voter.hear([1, 2, 3], BVal(1, 0, 1, 0))
    assert voter.sent() == [BVal(1, 0, 1, 0)]


def test_a_senders_first_vote_wins():
    voter = Voter()
    voter.agreement.accept()
    voter.hear([5], Aux(1, 0, 0, 0))
    voter.hear(FIVE, Aux(1, 0, 0, 1))
    assert voter.agreement.decision is None
    assert voter.faults == [(5, Fault.CONFLICTING_VOTE)]


def test_the_coin_share_waits_for_a_quorum_of_conf():
    voter = at_threshold_epoch()
    voter.hear(FIVE, BVal(1, 0, 2, 1))
    voter.hear(FIVE, Aux(1, 0, 2, 1))
    voter.hear([1, 2, 3, 4], Conf(1, 0, 2, ONLY[1]))
    voter.hear([6], Conf(1, 0, 2, BOTH))  # not within what is admitted
    assert voter.sent(CoinShare) == []
    voter.hear([5], Conf(1, 0, 2, ONLY[1]))
    assert voter.sent(CoinShare) == [share(0)]


def test_conf_carries_the_bits_seen_and_not_the_bits_admitted():
    voter = at_threshold_epoch()
    for bit in (0, 1):
        voter.hear(FIVE, BVal(1, 0, 2, bit))
    voter.hear(FIVE, Aux(1, 0, 2, 1))
    assert voter.sent(Conf) == [Conf(1, 0, 2, ONLY[1])]


def test_an_empty_conf_is_malformed():
    with pytest.raises(FaultError):
        frames.decode(frames.CONTROL, frames.encode([Conf(1, 0, 2, 0)]))


def test_the_coin_needs_f_plus_one_valid_shares():
    voter = at_threshold_epoch()
    for bit in (0, 1):
        voter.hear(FIVE, BVal(1, 0, 2, bit))
    voter.hear(FIVE, Aux(1, 0, 2, 1))
    voter.hear(FIVE, Conf(1, 0, 2, BOTH))
    voter.hear([6], share(5))
    for node in (1, 2):
        voter.hear([node], share(node))
    assert (voter.agreement.epoch, voter.faults) == (2, [(6, Fault.BAD_COIN)])
    voter.hear([3], share(3))
    coin = keyring(7).coins[0].combine({node: share(node).share for node in (4, 5, 6)})
    assert voter.sent()[-1] == BVal(1, 0, 3, coin)


def test_term_decides_at_f_plus_one_and_halts_at_two_f_plus_one():
    voter = Voter()
    voter.hear([1, 2], Term(1, 0, 0))
    assert voter.agreement.decision is None
    voter.hear([3], Term(1, 0, 0))
    assert voter.sent() == [Term(1, 0, 0)]
    voter.hear([4], Term(1, 0, 0))
    assert not voter.agreement.halted
    voter.hear([5], Term(1, 0, 0))
    assert voter.agreement.halted


def test_term_counts_as_no_other_vote():
    voter = Voter()
    voter.hear([1, 2], Term(1, 0, 0))
    voter.hear([3, 4], BVal(1, 0, 0, 0))
    assert voter.sent() == []
    voter.hear([0, 5, 6], BVal(1, 0, 0, 0))
    voter.hear([3, 4, 5, 6], Aux(1, 0, 0, 0))
    assert voter.agreement.epoch == 0


def test_a_decided_node_goes_on_only_when_another_has():
    voter = Voter()
    voter.agreement.accept()
    voter.hear(FIVE, Aux(1, 0, 0, 1))
    assert voter.sent(BVal) == []
    voter.hear([6], BVal(1, 0, 1, 1))
    assert voter.sent(BVal) == [BVal(1, 0, 1, 1)]


def test_a_restored_vote_is_repeated_and_never_changed():
    voter = Voter()
    voter.agreement.restore(Aux(1, 0, 0, 0))
    voter.agreement.accept()
    assert voter.sent(Aux) == [Aux(1, 0, 0, 0)]


def test_ballots_that_a_slow_peer_had_to_drop_are_repeated_when_it_can_take_them():
    ahead, epoch = Voter(), EPOCH_WINDOW + 1
    ahead.context.listeners = frozenset({1})
    for item in (Estimate(1, 0, epoch, 1), vote := BVal(1, 0, epoch, 1)):
        ahead.agreement.restore(item)
    behind = Voter(me=1)
    behind.hear(range(2, 7), vote)
    assert not behind.sent()
    ahead.context.step.take()
    for _ in range(2):
        ahead.hear([1], Aux(1, 0, epoch - 1, 1))
    assert ahead.context.step.send == [((1,), vote)]
