import math

import pytest

from dflc_node.ledger.settings import Agreed
from dflc_node.node.rounds.deadlines import Deadlines
from dflc_node.node.rounds.stragglers import StragglerPolicy


def waiting(delay_ms=4000, *, first=False, **agreed):
    """Node 0, started at time 0 and connected to nodes 1 and 2, in a round that began at 100."""
    policy = Deadlines(Agreed(**agreed), 0, now=0)
    for peer in (1, 2):
        policy.connected(peer, 0)
    policy.begin(0 if first else 100, delay_ms, first=first)
    return policy


@pytest.mark.parametrize(("delay_ms", "grace"), [(4000, 2), (10, 0.25), (10**8, 600)])
def test_the_grace_is_half_the_delay_between_a_floor_and_a_cap(delay_ms, grace):
    policy = waiting(delay_ms)
    assert policy.close_at([2]) == math.inf
    policy.quorum_at = 104
    assert policy.close_at([2]) == 104 + grace


def test_the_policies_differ_in_when_they_propose_and_close():
    policies = [waiting(waiting=name) for name in ("adaptive", "synchronized", "none")]
    for policy in policies:
        policy.quorum_at = 104
    assert [policy.propose_at for policy in policies] == [-math.inf, 104, -math.inf]
    assert [policy.close_at([2]) for policy in policies] == [106, 106, 104]


def test_a_peer_that_has_been_gone_for_a_while_gets_no_grace():
    policy = waiting()
    policy.disconnected(2, 90)
    policy.quorum_at = 104
    assert policy.close_at([2, 3]) < 104
    assert policy.close_at([1, 2]) == 106
    policy.connected(2, 105)
    assert policy.close_at([2]) == 106


def test_the_first_round_waits_a_bounded_time_for_everyone_to_join():
    policy = waiting(0, first=True)
    policy.quorum_at = 2
    assert policy.close_at([3]) == 20
    policy.connected(3, 10)
    assert policy.close_at([3]) == 10 + 2 + 1
    policy.disconnected(3, 12)
    policy.connected(3, 12.5)
    assert policy.close_at([3]) == 13


def test_only_a_node_that_would_miss_the_round_has_a_deadline():
    policy = waiting()
    policy.estimate = 5
    assert policy.deadline(margin=1) == math.inf
    policy.estimate = 40
    assert 100 < policy.deadline(margin=1) < 105
    policy.estimate, policy.quorum_at = 5, 110
    assert 110 < policy.deadline(margin=1) < 111


def test_a_slow_node_stops_earlier_after_a_miss_and_forgets_that_once_it_is_fast():
    stragglers = StragglerPolicy(waiting())
    stragglers.trained(5, cut=True)
    first = stragglers.deadline
    stragglers.round_ended(missed=True)
    assert (stragglers.estimate_ms, stragglers.deadline) == (10_000, first - 1)
    stragglers.trained(3, cut=False)
    stragglers.round_ended(missed=False)
    assert (stragglers.estimate_ms, stragglers.deadline) == (3000, math.inf)


@pytest.mark.parametrize("cut", [False, True])
def test_only_a_slow_node_skips_its_evaluation_or_a_round_that_is_closing(cut):
    policy = waiting()
    stragglers = StragglerPolicy(policy)
    stragglers.evaluating = stragglers.stepping = 3
    stragglers.trained(5, cut=cut)
    assert (stragglers.too_slow_to_evaluate, stragglers.too_late_to_train) == (cut, False)
    policy.quorum_at = 101
    assert stragglers.too_late_to_train == cut


def test_a_round_waits_for_connected_sites_that_hold_over_a_third_of_the_weight():
    policy = waiting(weights=(30, 20, 20, 30))
    policy.quorum_at = 104
    assert (policy.close_at([1]), policy.close_at([1, 2])) == (106, 104 + 600)
    policy.disconnected(2, 90)
    assert policy.close_at([1, 2]) == 106


def test_a_site_that_is_waited_for_does_not_cut_its_training_short():
    policy = waiting(weights=(90, 1, 1, 1))
    policy.estimate, policy.quorum_at = 40, 104
    assert policy.deadline(margin=1) == 104 + 600 - 1
