from itertools import product
from math import prod

import numpy as np
import pytest

from fusion_models import (
    FixedCount,
    Independent,
    MaxEntropy,
    Scenario,
    bayes,
    bit_error_rate,
    generate,
    majority,
    posterior,
    table_rows,
)
from fusion_models.scenarios import attack_families

# Table I of "Deep Learning for Resilient Adversarial Decision Fusion in Byzantine Networks"
MAJ = (0.073, 0.239, 0.362, 0.017, 0.125, 0.279, 0.154, 0.0041)
OPT = (0.035, 0.192, 0.331)
SMALL = [
    Scenario(liars=liars, sensors=3, window=2, **rest)
    for liars, rest in (
        (Independent(alpha=0.3), {}),
        (FixedCount(count=1), {"p_mal": 0.6, "noise": 0.2}),
        (MaxEntropy(below=3), {"p0": 0.2}),
        (Independent(alpha=0.4), {"rho": 0.8, "p0": 0.7}),
        (FixedCount(count=1), {"synchronized": True, "rho": 0.3}),
    )
]


def brute_force(s, reports):
    """P(reports, sequence) for each sequence, straight from the story of the model."""

    def chance(event, p):
        return p if event else 1 - p

    def prior(bits):
        if s.rho is None:
            return prod(chance(not bit, s.p0) for bit in bits)
        return chance(not bits[0], s.p0) * chance(bits[0] == bits[1], s.rho)

    def report(said, seen, flips):
        return sum(
            chance(noisy, s.noise) * chance(flipped, flips)
            for noisy, flipped in product((0, 1), repeat=2)
            if seen ^ noisy ^ flipped == said
        )

    sets = {liars: s.liars.weight(sum(liars), 3) for liars in product((0, 1), repeat=3)}
    sequences, joint = [(0, 0), (1, 0), (0, 1), (1, 1)], np.zeros(4)
    for (i, true), fake, liars in product(enumerate(sequences), sequences, sets):
        lied = (fake, 0) if s.synchronized else (true, s.p_mal)
        views = [lied if liar else (true, 0) for liar in liars]
        said = (report(reports[t, j], v[0][t], v[1]) for t in (0, 1) for j, v in enumerate(views))
        joint[i] += prior(true) * prior(fake) * sets[liars] / sum(sets.values()) * prod(said)
    return joint


@pytest.mark.parametrize("scenario", SMALL)
def test_posterior_and_generator_match_brute_force(scenario):
    every = np.array(list(product((False, True), repeat=6))).reshape(-1, 2, 3)
    joint = np.array([brute_force(scenario, reports) for reports in every])
    assert np.allclose(posterior(scenario, every), joint / joint.sum(axis=1, keepdims=True))

    reports, states, _ = generate(scenario, 200_000)
    cells = reports.reshape(-1, 6) @ (1 << np.arange(6)[::-1]) * 4 + states @ [1, 2]
    expected = 200_000 * joint.ravel()
    assert np.all(np.abs(np.bincount(cells, minlength=256) - expected) < 5 * np.sqrt(expected) + 3)


@pytest.mark.parametrize(
    ("scenario", "published"), list(zip(table_rows().values(), MAJ, strict=True))
)
def test_majority_matches_the_papers_column(scenario, published):
    reports, states, _ = generate(scenario, 100_000)
    assert bit_error_rate(majority(reports), states) == pytest.approx(published, rel=0.02, abs=8e-4)


def test_bayes_matches_the_papers_optimum_for_independent_liars():
    for scenario, published in zip(table_rows().values(), OPT, strict=False):
        reports, states, _ = generate(scenario, 30_000)
        assert bit_error_rate(bayes(scenario, reports), states) == pytest.approx(
            published, abs=0.007
        )


def test_a_tie_gives_zero():
    assert majority(np.array([[[1, 1, 0, 0], [1, 1, 1, 0]]], bool)).tolist() == [[False, True]]


def test_many_sensors_do_not_underflow():
    scenario = Scenario(liars=FixedCount(count=300), sensors=1000, window=3)
    reports, states, _ = generate(scenario, 5)
    assert (bayes(scenario, reports) == states).all()


def test_what_cannot_be_computed_is_refused():
    with pytest.raises(ValueError, match="too long"):
        posterior(Scenario(liars=Independent(alpha=0.1), window=30), np.zeros((1, 30, 20), bool))
    with pytest.raises(ValueError, match="shape"):
        posterior(SMALL[0], np.zeros((1, 4, 20), bool))
    with pytest.raises(ValueError, match="do not fit"):
        Scenario(liars=FixedCount(count=21))


def test_every_training_scenario_has_an_honest_majority():
    for family in attack_families().values():
        assert all(scenario.count_law() @ np.arange(21) < 10 for scenario in family)
