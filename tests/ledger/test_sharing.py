"""Shared metrics, the best model, and the optimizer on the aggregate."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from dflc_node.aggregation.outer import Outer
from dflc_node.ledger.payload import shareable
from dflc_node.ledger.settings import Agreed
from dflc_node.wire.blobs import in_memory
from dflc_node.wire.faults import Fault
from tests.ledger.test_transition import Cluster

CHOOSING = {"share": "accuracy, loss", "best": "loss:min", "patience": 2}


@pytest.fixture(scope="module")
def four(founded):
    return Cluster(founded, **CHOOSING)


def sharing(cluster, *figures):
    return in_memory(cluster.payloads.read(cluster.payload()).amended(shared=figures))


def after(cluster, losses, before=None):
    return cluster.step(*(sharing(cluster, None, loss) for loss in losses), before=before)


@given(honest=st.lists(st.floats(-9, 9), min_size=2, max_size=3), lie=st.floats())
def test_a_liar_cannot_move_the_median_outside_the_honest_values(four, honest, lie):
    honest = list(map(shareable, honest))
    ((_, median, _),) = after(four, [*honest, shareable(lie)]).state.shared
    assert median is None or min(honest) <= median <= max(honest)
    assert median is not None or (shareable(lie), len(honest)) == (None, 2)


def test_the_best_model_is_kept_until_patience_runs_out(four):
    snapshot, states = None, []
    for loss in (0.0, 3.0, 1.0, 1.0, 2.0):  # of the models of rounds 0 to 4
        snapshot = after(four, [loss, loss, loss, -100.0], snapshot)
        states.append(snapshot.state)
    assert [state.best and state.best.round for state in states] == [None, 1, 2, 2, 2]
    assert [state.last for state in states] == [False] * 4 + [True]
    assert states[1].model in snapshot.blobs
    found = {"round": 4, "mean": -23.5, "median": 2, "sites": [2, 2, 2, -100]}
    assert states[-1].summary(range(4))["federation"] == {"loss": found}


@pytest.mark.parametrize(
    "figures", [(1.0,), (1.0, 2.0, 3.0), (np.nan, 1.0), (1.0, 1e300), (1e-320, 1.0)]
)
def test_figures_are_bounded(four, figures):
    assert four.payloads.check(sharing(four, *figures)) is Fault.BAD_PAYLOAD


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"best": "loss:min"}, "add --set share=loss"),
        ({"share": "loss", "best": "loss"}, "write it as"),
        ({"share": "loss", "patience": 3}, "add --set best"),
        ({"share": "loss,loss"}, "twice"),
    ],
)
def test_settings_that_do_not_fit_together_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        Agreed(**settings)


@pytest.mark.parametrize(
    ("outer", "expected"),
    [
        ({"rate": 2}, 1 + 1 + 1),
        ({"rule": "momentum", "momentum": 0.5}, 1 + 0.5 + 0.75),
        ({"rule": "adam", "momentum": 0.5, "rate": 0.1}, 1 + 0.025 / 0.051 + 0.0375 / 0.071534),
    ],
)
def test_two_outer_steps_by_hand(founded, outer, expected):
    cluster, snapshot = Cluster(founded, aggregation="mean", outer=outer), None
    for _ in range(2):
        snapshot = cluster.step(*[cluster.payload(0.5)] * 4, before=snapshot)
    assert cluster.founded.layout.flat(snapshot.model) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("rule", ["momentum", "adam"])
def test_outer_steps_do_not_depend_on_flush_to_zero(four, rule):
    layout = four.founded.layout
    change = np.float32(2.0 ** np.linspace(-125, 40, layout.values))

    def steps():
        outer, moments = Outer(rule, 1e-6, 0.001), np.zeros((2, layout.values), np.float32)
        rounds = (change * np.float32(round == 0) for round in range(20))
        found = [
            list(outer.steps(layout, (c.of(r) for c in layout.chunks), moments)) for r in rounds
        ]
        return b"".join(chunk.tobytes() for step in found for chunk in step), moments.tobytes()

    usual = steps()
    torch.set_flush_denormal(True)
    try:
        assert steps() == usual
    finally:
        torch.set_flush_denormal(False)
