"""Honest sites that are different, large or slow count under the default rule."""

from dataclasses import replace
from statistics import median

import pytest

from dflc_node.lab.simulation import sweep
from dflc_node.lab.simulation.run import run
from tests.conftest import MLP
from tests.lab.test_simulation import TRIAL, states

STRICT = (*MLP, "trust.guests=false")


def lost(**changes):
    """As the median of five late rounds, since one round's accuracy swings by a point or two."""
    (rows,) = sweep.compared([replace(TRIAL, every=2, **changes)], jobs=1)
    return median(row["lost"] for row in rows[-5:])


@pytest.mark.parametrize("partition", ["lone:2", "rotated", "inverted"])
def test_an_unusual_site_is_learnt_from_and_not_under_the_strict_rule(partition):
    assert lost(partition=partition) < 0.03
    assert lost(partition=partition, settings=STRICT) > 0.05


def test_a_large_site_has_the_say_of_its_agreed_size():
    assert lost(partition="large:10", settings=(*MLP, "weights=10,1,1,1")) < 0.01


@pytest.mark.parametrize("rounds", [3, 10])
def test_a_slow_site_has_its_class_learnt_within_the_staleness(rounds):
    slow = {"partition": "lone:1", "slow": ((0, rounds),)}
    waiting = run(replace(TRIAL, partition="lone:1", rule="mean", rounds=20))[0]["accuracy"]
    in_less_time = replace(TRIAL, rounds=min(20 * rounds, 100), **slow)
    assert run(in_less_time)[0]["accuracy"] > waiting
    dropped = replace(in_less_time, settings=(*MLP, f"staleness={rounds - 1}"))
    assert run(dropped)[0]["accuracy"] < run(in_less_time)[0]["accuracy"] - 0.015


def test_sites_that_are_alike_are_given_no_reasons():
    reasons = [state.reasons for state in states(replace(TRIAL, nodes=7))]
    assert max(sum(map(bool, own)) for own in zip(*reasons, strict=True)) <= 0.05 * len(reasons)


@pytest.mark.parametrize("attack", ["ascend+ride", "retreat+late", "drag+pad", "decay+bank"])
def test_an_attacker_who_poses_as_a_guest_does_little_harm(attack):
    assert lost(attack=f"{attack}+false-reports") < 0.04


def test_false_reports_do_not_keep_an_honest_guest_out():
    assert lost(partition="rotated", attack="false-reports") < 0.02
