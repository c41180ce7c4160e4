import numpy as np
import pytest

from dflc_node.aggregation.d2ts import D2TS
from dflc_node.aggregation.exact import Products


def descend(nodes, tamper=lambda updates: None, present=lambda round: None, rounds=25):
    """Noisy descent to a target. Yields each round's updates, weights and everyone's trust."""
    rng, rule = np.random.default_rng(0), D2TS(nodes, (nodes - 1) // 3)
    history, last, aggregate = rule.start(), np.zeros((nodes, 200)), np.zeros(200)
    gap = rng.normal(size=200)
    for round in range(rounds):
        updates = 0.05 * (gap + 0.2 * rng.normal(size=(nodes, 200)))
        tamper(updates)
        ids = np.array(present(round) or range(nodes))
        u = updates[ids]
        weights = rule.weigh(history, ids, Products(u @ u.T, (u * last[ids]).sum(1), u @ aggregate))
        last[ids], aggregate = u, weights @ u
        gap -= aggregate
        yield u, weights, rule.trust(history).copy()


def times(factor, *nodes):
    def tamper(updates):
        updates[list(nodes)] *= factor

    return tamper


@pytest.mark.parametrize("nodes", [1, 2, 4, 10])
def test_honest_nodes_share_the_weight(nodes):
    *_, (_, weights, trust) = descend(nodes)
    assert weights.min() > 0.5 / nodes
    assert weights.sum() == pytest.approx(1, abs=0.01)
    assert trust.min() > 0.75  # weight vanishes at 0.5


def test_sign_flippers_lose_trust_and_weight():
    *_, (_, weights, trust) = descend(10, times(-1, 0, 4, 9))
    assert trust[[0, 4, 9]].max() < 0.5 < trust[[1, 2, 3, 5, 6, 7, 8]].min()
    assert weights[[0, 4, 9]].max() < 1e-6


@pytest.mark.parametrize("factor", [-1000, 0, 3, 1e9])
def test_a_step_is_never_longer_than_the_slack_times_the_longest_honest_update(factor):
    for updates, weights, _ in descend(7, times(factor, 0, 1)):
        longest = np.linalg.norm(updates[2:], axis=1).max()
        assert np.linalg.norm(weights @ updates) <= 1.3 * longest * (1 + 1e-12)


def test_absence_costs_no_trust():
    rounds = list(descend(4, present=lambda round: [0, 1, 2] if round > 2 else None))
    assert rounds[-1][2][3] == rounds[2][2][3]
