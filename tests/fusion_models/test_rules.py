from itertools import product
from math import prod

import numpy as np
import pytest

from fusion_models import (
    Bayes,
    ChairVarshney,
    DawidSkene,
    FixedCount,
    FusionError,
    HardIsolation,
    Independent,
    Majority,
    MaxEntropy,
    MessagePassing,
    Mixture,
    Optimum,
    Scenario,
    SoftIsolation,
    equilibrium,
    generate,
    global_set,
    score,
    table_rows,
    training_set,
)

# Table I of "Deep Learning for Resilient Adversarial Decision Fusion in Byzantine Networks":
# Maj, HardIS, SoftIS and OPT, on the rows where P_mal = 1 is the attacker's best choice
PUBLISHED = {
    "alpha=30%": (0.073, 0.048, 0.041, 0.035),
    "alpha=40%": (0.239, 0.211, 0.201, 0.192),
    "alpha=45%": (0.362, 0.344, 0.338, 0.331),
    "k=45%": (0.279, 0.186, 0.125, 0.055),
    "k<n/2": (0.154, 0.086, 0.052, 0.021),
}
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
    assert np.allclose(Bayes(scenario).posterior(every), joint / joint.sum(axis=1, keepdims=True))
    best = Optimum(scenario).decide(every) @ [1, 2]
    assert np.allclose(joint[range(64), best], joint.max(axis=1))

    reports, states, _ = generate(scenario, 200_000)
    cells = reports.reshape(-1, 6) @ (1 << np.arange(6)[::-1]) * 4 + states @ [1, 2]
    expected = 200_000 * joint.ravel()
    assert np.all(np.abs(np.bincount(cells, minlength=256) - expected) < 5 * np.sqrt(expected) + 3)


def test_a_mixture_and_missing_reports_match_brute_force():
    mixture = Mixture(scenarios=SMALL, weights=(1, 2, 3, 4, 5))
    every = np.array(list(product((False, True), repeat=6))).reshape(-1, 2, 3)
    joint = sum(
        w * np.array([brute_force(s, r) for r in every])
        for s, w in zip(*mixture.parts(), strict=True)
    )
    reports, states, _ = generate(mixture, 200_000)
    cells = reports.reshape(-1, 6) @ (1 << np.arange(6)[::-1]) * 4 + states @ [1, 2]
    expected = 200_000 * joint.ravel()
    assert np.all(np.abs(np.bincount(cells, minlength=256) - expected) < 5 * np.sqrt(expected) + 3)

    without_last, either = every[::2].astype(float), joint[::2] + joint[1::2]
    without_last[:, -1, -1] = np.nan
    assert np.allclose(Bayes(mixture).posterior(without_last), either / either.sum(axis=1)[:, None])


def error(rule, windows):
    return score(rule.probabilities(windows.reports), windows.states).ber.value


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_papers_columns(name):
    row = table_rows()[name]
    rules = Majority(), HardIsolation(), SoftIsolation(row), Optimum(row)
    windows = generate(row, 20_000)
    assert [error(rule, windows) for rule in rules] == pytest.approx(PUBLISHED[name], rel=0.1)


def test_against_few_liars_the_attacker_does_best_to_hide():
    found = equilibrium(table_rows()["k=30%"], 8000)
    assert found.attacker[:2].sum() > 0.9
    assert 3.8e-4 / 2 < found.error < 3.8e-4 * 2
    assert (found.attacker @ found.payoffs).min() == pytest.approx(found.error)
    assert (found.payoffs @ found.defender).max() == pytest.approx(found.error)


@pytest.mark.parametrize("name", table_rows())
def test_the_default_rule_beats_majority_on_four_steps(name):
    windows = generate(table_rows()[name], 3000)
    assert error(DawidSkene(), windows) < error(Majority(), windows)


@pytest.mark.parametrize("rest", [{}, {"rho": 0.9}, {"p_mal": 0.7, "p0": 0.8, "missing": 0.3}])
def test_message_passing_comes_close_to_exact_bayes(rest):
    scenario = Scenario(liars=Independent(alpha=0.35), sensors=9, window=8, noise=0.2, **rest)
    windows = generate(scenario, 1500)
    limit, vote = error(Bayes(scenario), windows), error(Majority(), windows)
    assert error(MessagePassing(scenario), windows) - limit < (vote - limit) / 3


def test_chair_varshney_is_the_bayes_rule_for_one_step():
    scenario = Scenario(liars=Independent(alpha=0.7), window=1, p0=0.8, p_mal=0.9, missing=0.2)
    reports = generate(scenario, 200).reports
    expected = Bayes(scenario).probabilities(reports)
    assert ChairVarshney(scenario).probabilities(reports) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "rule",
    [Majority, DawidSkene, HardIsolation, SoftIsolation, ChairVarshney, MessagePassing, Bayes],
)
def test_a_tie_and_a_step_without_reports_give_one_half(rule):
    scenario = Scenario(liars=Independent(alpha=0.3), sensors=2, window=3)
    rule = rule() if rule in (Majority, DawidSkene, HardIsolation) else rule(scenario)
    reports = [[1, 0], [0, 1], [np.nan, np.nan]]
    if not isinstance(rule, HardIsolation):  # which breaks the tie before it judges the sensors
        assert rule.probabilities(reports).tolist() == [0.5] * 3
    assert rule.probabilities(reports)[2] == 0.5


def test_fixed_identities_hold_across_windows_and_seeds():
    scenario = Scenario(liars=Independent(alpha=0.4), identities="fixed", noise_free=True)
    reports, states, liars = generate(scenario, 100, 1)
    assert len(np.unique([*liars, *generate(scenario, 100, 2).liars], axis=0)) == 1
    assert (reports[..., liars[0]] != states[..., None]).all()
    assert np.array_equal(reports, generate(scenario, 100, 1).reports)


def test_intervals_cover_the_truth_though_errors_come_in_bursts():
    row = table_rows()["alpha=40%"]
    reports, states, _ = generate(row, 60_000)
    guesses = Bayes(row).probabilities(reports)
    parts = list(map(score, np.split(guesses, 300), np.split(states, 300)))
    for index, truth in enumerate(score(guesses, states)):
        assert 0.91 < np.mean([p[index].low <= truth.value <= p[index].high for p in parts]) < 0.99


def test_many_sensors_do_not_underflow():
    scenario = Scenario(liars=FixedCount(count=300), sensors=1000, window=3)
    reports, states, _ = generate(scenario, 5)
    assert (Bayes(scenario).decide(reports) == states).all()


def test_what_cannot_be_computed_is_refused():
    with pytest.raises(FusionError, match="up to 16 steps"):
        Bayes(Scenario(liars=Independent(alpha=0.1), window=30)).decide(np.zeros((30, 20)))
    with pytest.raises(FusionError, match="4 steps and 20 sensors"):
        Bayes(SMALL[0]).decide(np.zeros((4, 20)))
    with pytest.raises(FusionError, match="other values"):
        Majority().decide([[-1, 1]])
    with pytest.raises(ValueError, match="do not fit"):
        Scenario(liars=FixedCount(count=21))


def test_the_named_sets():
    assert all(scenario.liar_share < 0.5 for scenario in training_set().scenarios)
    assert len(global_set().scenarios) * 200 == 15_200  # as in the paper
