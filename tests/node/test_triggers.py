"""A witness's test for backdoors, on one layer's updates."""

import numpy as np
import pytest

from dflc_node.aggregation.d2ts.discounts import TRIGGER
from dflc_node.node.rounds.triggers import concentration

OUTPUTS, INPUTS = 32, 400


def suspicion(change):
    """Of a node that differs from the witness by noise, and by what `change` adds."""
    rng = np.random.default_rng(0)
    own, other = rng.normal(size=(OUTPUTS, INPUTS)) + 0.5 * rng.normal(size=(2, OUTPUTS, INPUTS))
    own[:, 200:] = other[:, 200:] = 0  # inputs that the witness never sees
    other += change(rng)
    return concentration([other.astype(np.float32)], own.astype(np.float32))[0]


def patch(rng, start=100):
    return 2 * np.outer(
        rng.normal(size=OUTPUTS), np.isin(np.arange(INPUTS), range(start, start + 4))
    )


def subject(rng):
    return np.outer(rng.normal(size=OUTPUTS), rng.normal(size=INPUTS))


def brighter(rng):
    """All inputs alike, but for a few."""
    return np.outer(rng.normal(size=OUTPUTS), 30 + 20 * (np.arange(INPUTS) >= INPUTS - 4))


def words(rng):
    """A few are frequent, and each has a meaning of its own."""
    often = np.concatenate([np.zeros(200), 8 / np.arange(2, 202)])
    return rng.normal(size=(OUTPUTS, 8)) @ rng.normal(size=(8, INPUTS)) * often


def test_a_patch_is_found_also_on_unused_inputs_and_behind_noise():
    def decoy(rng):
        return patch(rng) + rng.normal(size=(OUTPUTS, INPUTS)) * rng.random(INPUTS) ** 2

    for change in (patch, lambda rng: patch(rng, 300), decoy):
        assert suspicion(change) > 1.2 * TRIGGER


@pytest.mark.parametrize("change", [lambda _: 0, subject, words, brighter])
def test_an_honest_difference_is_no_trigger(change):
    assert suspicion(change) < TRIGGER


def test_among_frequent_words_only_a_token_with_one_meaning_is_a_trigger():
    rng = np.random.default_rng(0)

    def topics(count):
        often = np.exp(rng.normal(size=(count, INPUTS))) / np.arange(3, INPUTS + 3)
        return np.float32(rng.normal(size=(OUTPUTS, count)) @ (often - often.mean(axis=0) / 2))

    own = topics(6)
    topic, token = concentration([own + 2 * topics(1), np.float32(own + patch(rng, 300))], own)
    assert topic < TRIGGER < 1.2 * TRIGGER < token
