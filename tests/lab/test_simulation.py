import csv
from dataclasses import replace

import numpy as np
import pytest

from dflc_node.aggregation.reasons import Reason
from dflc_node.byzantine.catalogue import parse
from dflc_node.byzantine.crafted import MinMax
from dflc_node.lab.simulation import sweep
from dflc_node.lab.simulation.run import Run, run
from dflc_node.lab.simulation.trial import Trial
from tests.conftest import MLP
from tests.system.harness import dflc, one_line

TRIAL = Trial(settings=MLP)
STRICT = Trial(settings=(*MLP, "trust.guests=false"))
SYNTHETIC = Trial("synthetic", ("task.megabytes=0.01",), rounds=6)


def outcome(**changes):
    ((row,),) = sweep.compared([replace(TRIAL, **changes)], jobs=1)
    return row


def states(trial):
    running = Run(trial)
    for _ in range(trial.rounds):
        running.advance()
        yield running.scheme.snapshot.state


@pytest.mark.parametrize("attack", ["label-flip", "sign-flip", "ipm", "scale:factor=-10"])
def test_the_default_withstands_what_breaks_the_mean(attack):
    assert outcome(attack=attack)["lost"] < 0.01 < outcome(attack=attack, rule="mean")["lost"]


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize(
    ("attack", "partition"), [("backdoor:from=15", "iid"), ("backdoor+decoy", "dirichlet:0.5")]
)
def test_a_backdoor_that_the_mean_learns_is_stopped(attack, partition, optimizer):
    trial = replace(TRIAL, attack=attack, partition=partition)
    trial = replace(trial, settings=(*MLP, f"site.optimizer={optimizer}"))
    assert run(trial)[0]["backdoor_success"] < 0.1
    assert run(replace(trial, rule="mean"))[0]["backdoor_success"] > 0.5


@pytest.mark.parametrize(
    ("attack", "reason"),
    [
        ("sign-flip", Reason.OPPOSES),
        ("sign-flip", Reason.TEMPORAL),
        ("scale", Reason.CLIPPED),
        ("backdoor", Reason.SOLITARY),
        ("alie", Reason.PERSISTENT),
        ("nan", Reason.ABSENT),
        ("scale:factor=0", Reason.EMPTY),
        ("equivocate", Reason.EXCLUDED),
    ],
)
def test_the_state_says_why_a_weight_is_low(attack, reason):
    history = list(states(replace(STRICT, attack=attack, rounds=15)))
    assert history[-1].weights[3] < 0.1
    assert any(reason in Reason(state.reasons[3]) for state in history)
    assert min(weight for state in history for weight in state.weights[:3]) > 0.15


def test_a_sign_flipper_is_found_in_the_noise_of_the_default_task():
    *_, state = states(Trial("fusion", ("site.steps=12",), rounds=4, attack="sign-flip"))
    assert state.weights[3] < 0.02


def test_a_site_that_works_three_times_as_hard_keeps_its_trust_and_its_share():
    history = list(states(replace(TRIAL, sites=((0, "site.steps=30"),))))
    assert min(state.trust[0] for state in history) > 0.75
    assert np.mean([state.weights[0] for state in history]) > 0.2


def test_an_attacker_who_knows_the_rule_gets_more_weight_than_one_who_does_not():
    blind, knowing = (
        sum(state.weights[3] for state in states(replace(STRICT, attack=attack, rounds=8)))
        for attack in ("label-flip", "label-flip+adaptive:trust=0.9")
    )
    assert knowing > 5 * blind


@pytest.mark.parametrize(
    ("missing", "absent"), [("rotating", {0, 1, 2, 3, 4}), ("fixed", {0, 1}), ("3", {3})]
)
def test_who_is_missing(missing, absent):
    trial = replace(SYNTHETIC, nodes=7, attack="scale", missing=missing)
    lacking = [set(range(7)) - dict(state.subset).keys() for state in states(trial)]
    assert set().union(*lacking) == absent
    assert {len(nodes) for nodes in lacking} == {min(len(absent), 2)}


def test_equivocation_splits_nodes_that_hold_their_own_models():
    def distance(rule, attack):
        return run(replace(SYNTHETIC, rule=rule, attack=attack))[0]["distance"]

    assert distance("d-fedavg", "none") < 1e-5 < 0.1 < distance("d-fedavg", "equivocate")
    assert distance("balance:gamma=9", "equivocate") > 0.1
    assert distance("d2ts", "equivocate") == 0


def test_balance_keeps_far_models_out_and_centralised_training_leads():
    assert outcome(rule="balance", attack="scale")["lost"] < 0.02
    assert outcome(rule="d-fedavg", attack="scale")["lost"] > 0.3
    assert outcome(rule="centralised")["lost"] < -0.01


def test_min_max_strays_exactly_as_far_as_honest_updates_lie_apart():
    honest = np.random.default_rng(0).normal(size=(5, 50))
    crafted = MinMax(parse("min-max")).craft(honest, None)
    widest = np.linalg.norm(honest[:, None] - honest, axis=2).max()
    assert np.linalg.norm(honest - crafted, axis=1).max() == pytest.approx(widest)


def test_a_sweep_writes_every_combination(tmp_path):
    arguments = ("--rule=d2ts,balance:gamma=2,alpha=0.1", "--attack=none", "--attack=ipm:from=2")
    common = ("simulate", "--task=synthetic", "--rounds=4", "--out", out := tmp_path / "runs.csv")
    result = dflc(*common, *arguments, "--seeds=3-4", "--every=2", "--jobs=2")
    assert result.returncode == 0, result.stderr
    rows = list(csv.DictReader(out.read_text().splitlines()))
    assert len({(r["rule"], r["attack"], r["seed"], r["round"]) for r in rows}) == len(rows) == 16
    assert result.stdout.count("balance:gamma=2,alpha=0.1") == 2

    out.write_text("my notes")
    assert "not from a sweep" in one_line(dflc(*common), 2)
    assert out.read_text() == "my notes"
    assert "fusion or vision" in one_line(dflc(*common, "--attack=backdoor"), 2)
