"""Each test of the core against an attack that it answers, and that gets through without it.

The last node attacks. The rule is the strict one, so that only the core has a say.
"""

import numpy as np
import pytest

from dflc_node.aggregation.d2ts import directions, discounts
from dflc_node.aggregation.d2ts.rule import D2TS
from dflc_node.aggregation.reasons import Reason
from dflc_node.aggregation.reports import CERTAIN, Report
from tests.aggregation.driver import HEIGHT, WIDTH, Driver


def descent(driver, rounds, noise=0.3, nodes=4):
    """Each round's number and honest updates, which shrink as a minimiser's do."""
    shared = driver.noise()
    for round in range(rounds):
        yield round, 0.9**round * (shared + noise * driver.noise(nodes))


def unrelated(driver):
    for _, vectors in descent(driver, 3):
        vectors[3] = 0.2 * vectors[3] + np.linalg.norm(vectors[3]) * driver.noise()
        yield driver(vectors)


def reversed_in_noise(driver):
    for _, vectors in descent(driver, 2, noise=4):
        vectors[3] *= -1
        yield driver(vectors)


def burst(driver):
    for round, vectors in descent(driver, 20, noise=0.8):
        vectors[3] *= -1 if round == 19 else 1
        yield driver(vectors)


def on_unused_inputs(driver):
    for _, vectors in descent(driver, 3):
        matrices = vectors[:, : HEIGHT * WIDTH].reshape(4, HEIGHT, WIDTH)
        matrices[:3, :, :5] = 0
        matrices[3, :, :5] *= 3
        yield driver(vectors)


def climbing(driver):
    """It agrees with the rest, but pulls harder the further the model goes."""
    for round, vectors in descent(driver, 7):
        vectors[3] *= 0.78 * 1.04**round if round else 0.78
        yield driver(vectors * [[0.985**round], [0.985**round], [0.985**round], [1]] / 0.9**round)


def steady_push(driver):
    push = driver.noise()
    for round, vectors in descent(driver, 20, noise=2):
        vectors[3] = vectors[:3].mean(axis=0) + 1.6 * 0.9**round * push
        yield driver(vectors)


def scaled(factor):
    def attack(driver):
        for _, vectors in descent(driver, 2):
            vectors[3] *= factor
            yield driver(vectors)

    return attack


def reported(driver):
    for _, vectors in descent(driver, 2):
        yield driver(vectors, reports=lambda _: Report(b"", bytes([5, 5, 5, CERTAIN])))


def copying(driver):
    for _, vectors in descent(driver, 2, nodes=7):
        vectors[[3, 4]] = vectors[5]
        yield driver(vectors)


ATTACKS = {
    directions.Apart: unrelated,
    directions.Faint: reversed_in_noise,
    directions.Sudden: burst,
    directions.Solitary: on_unused_inputs,
    directions.Temporal: climbing,
    discounts.Persistent: steady_push,
    discounts.Long: scaled(2),
    discounts.Short: scaled(0.01),
    discounts.Trigger: reported,
    discounts.Copies: copying,
}


def last_verdict(attack):
    *_, (_, verdict, _) = attack(Driver("d2ts", 7 if attack is copying else 4, guests=False))
    return verdict


@pytest.mark.parametrize("screen", ATTACKS, ids=lambda screen: screen.__name__)
def test_an_attack_is_answered_by_its_own_test(screen, monkeypatch):
    verdict = last_verdict(ATTACKS[screen])
    assert screen.reason in Reason(int(verdict.reasons[3]))
    assert not verdict.reasons[:3].any()
    monkeypatch.setattr(screen, "score", lambda self, state, seen: np.ones(len(seen.ids)))
    assert verdict.weights[3] < 0.5 * last_verdict(ATTACKS[screen]).weights[3]


def test_every_test_has_an_attack_and_a_reason_of_its_own():
    core = D2TS(4, 1).core
    assert [type(test) for test in (*core.directions, *core.discounts)] == list(ATTACKS)
    assert len({screen.reason for screen in ATTACKS}) == len(ATTACKS)


def test_f_witnesses_cannot_accuse_a_node_of_a_backdoor():
    driver = Driver("d2ts", 4)
    for _, vectors in descent(driver, 3):
        _, verdict, _ = driver(
            vectors, reports=lambda n: Report(b"", bytes([CERTAIN * (n == 3), 0, 0, 0]))
        )
    assert verdict.weights == pytest.approx(0.25, abs=0.02)


def test_being_in_every_round_earns_no_more_weight():
    driver, total = Driver("d2ts", 4), np.zeros(4)
    for round, vectors in descent(driver, 30):
        ids = [node for node in range(4) if node != round % 3]
        total[ids] += driver(vectors, ids)[1].weights
    assert total[3] / total.sum() < 0.28  # a third, if all that are present weighed the same


def test_a_long_update_that_keeps_some_weight_is_clipped():
    driver = Driver("d2ts", 4)
    _, (weights, *_), _ = driver(driver.noise() * [[1], [1], [1], [1.5]])
    unclipped = weights * [1, 1, 1, 1.5 / 1.1]
    assert weights[3] > 0.05
    assert unclipped.sum() == pytest.approx(1, abs=1e-3)
