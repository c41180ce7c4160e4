import numpy as np
import pytest

from dflc_node.aggregation.rules import RULES
from tests.aggregation.driver import LAYOUT, Driver


def descend(name, nodes, factors=(), present=lambda round: None, **settings):
    """Noisy descent to a target. The first nodes multiply their updates by the factors."""
    rng, driver = np.random.default_rng(0), Driver(name, nodes, **settings)
    gap = rng.normal(size=LAYOUT.values)
    for round in range(25):
        vectors = 0.05 * (gap + 0.2 * rng.normal(size=(nodes, LAYOUT.values)))
        vectors[: len(factors)] *= np.reshape(factors, (-1, 1))
        updates, verdict, step = driver(vectors, present(round))
        gap -= step
        yield updates, verdict, step


@pytest.mark.parametrize("nodes", [1, 2, 4, 7, 10])
def test_the_classic_rules_are_what_their_names_say(nodes):
    vectors, f = np.random.default_rng(nodes).normal(size=(nodes, LAYOUT.values)), (nodes - 1) // 3
    vectors[:f] += 3
    updates = Driver("mean", nodes)(vectors)[0]
    expected = {
        "mean": updates.mean(axis=0),
        "median": np.median(updates, axis=0),
        "trimmed-mean": np.sort(updates, axis=0)[f : nodes - f].mean(axis=0),
        "multi-krum": updates[f:].mean(axis=0),
    }
    for name, step in expected.items():
        assert Driver(name, nodes)(vectors)[2] == pytest.approx(step, abs=1e-6), name


def test_the_papers_rule_by_hand():
    """Spreads of 1, 1, 1 and 49, and changes of 1, 4, 9 and 100, in squared units."""
    vectors = np.array([[1], [2], [3], [10]]) * np.ones(LAYOUT.values)
    driver = Driver("d2ts-paper", 4)
    trust = 0.2 * (0.5 * np.array([1, 1, 1, 0]) + 0.5 * np.array([99, 96, 91, 0]) / 99)
    _, verdict, _ = driver(vectors)
    assert verdict.trust == pytest.approx(trust)
    assert verdict.weights == pytest.approx(trust / trust.sum())
    assert driver(vectors, [1, 2, 3])[1].trust[0] == pytest.approx(0.8 * trust[0])


@pytest.mark.parametrize("name", RULES)
def test_updates_of_nothing_but_zeros_give_a_step_of_zeros(name):
    driver = Driver(name, 4)
    for _ in range(3):
        _, verdict, step = driver(np.zeros((4, LAYOUT.values)))
        assert np.isfinite([*verdict.weights, *verdict.trust]).all()
        assert not step.any()


@pytest.mark.parametrize("nodes", [1, 2, 4, 10])
def test_honest_nodes_share_the_weight(nodes):
    *_, (_, verdict, _) = descend("d2ts", nodes)
    assert verdict.weights == pytest.approx(1 / nodes, rel=0.3)
    assert verdict.weights.sum() == pytest.approx(1, abs=0.01)


def test_sign_flippers_lose_trust_and_weight():
    *_, (_, (weights, trust, _, guests, _), _) = descend("d2ts", 10, [-1] * 3)
    assert trust[:3].max() < 0.5 < trust[3:].min()
    assert weights[:3].max() < 1e-6
    assert all(guest.counted < 0.05 for guest in guests.values())


@pytest.mark.parametrize("factor", [-1000, 0, 3, 1e9])
def test_a_strict_step_is_never_longer_than_the_slack_times_the_longest_honest_update(factor):
    for updates, _, step in descend("d2ts", 7, [factor] * 2, guests=False):
        assert np.linalg.norm(step) <= 1.1001 * np.linalg.norm(updates[2:], axis=1).max()


def test_absence_costs_no_trust():
    rounds = list(descend("d2ts", 4, present=lambda round: [0, 1, 2] if round > 2 else None))
    assert rounds[-1][1].trust[3] == rounds[2][1].trust[3]


def test_the_mean_goes_by_agreed_sizes():
    driver = Driver("mean", 4, sizes=(5, 1, 1, 3))
    updates, _, step = driver(driver.noise(4), [0, 1, 2])
    assert step == pytest.approx(np.average(updates, axis=0, weights=[5, 1, 1]), abs=1e-6)


def test_a_long_update_keeps_its_weight_only_as_far_as_its_size_explains_it():
    def weight(length, **settings):
        driver = Driver("d2ts", 4, **settings)
        vectors = (driver.noise() + 0.3 * driver.noise(4)) * [[length], [1], [1], [1]]
        return driver(vectors)[1].weights[0]

    assert weight(8, sizes=(9, 1, 1, 1)) == pytest.approx(0.75, abs=0.02)
    assert weight(1, sizes=(9, 1, 1, 1)) == pytest.approx(0.75, abs=0.02)
    assert weight(30, sizes=(9, 1, 1, 1)) + weight(8) < 1e-6


def test_a_sign_flipper_is_found_in_noise_that_leaves_cosines_near_zero():
    driver = Driver("d2ts", 4)
    shared = driver.noise()
    for round in range(10):
        _, verdict, _ = driver(0.8**round * (shared + 3 * driver.noise(4)) * [[1], [1], [1], [-1]])
    assert verdict.weights[3] < 0.01
