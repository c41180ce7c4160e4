"""A quick share of the random schedules. `python -m tests.schedules` runs 100,000."""

from collections import Counter

import pytest

from dflc_node.wire.faults import Fault
from tests.schedules.schedulers import SCHEDULERS
from tests.schedules.schedules import run_schedule


@pytest.mark.parametrize("broadcast", ["direct", "coded"])
@pytest.mark.parametrize("nodes", range(4, 11))
def test_every_size_holds_under_every_scheduler(nodes, broadcast):
    for seed, scheduler in enumerate(SCHEDULERS, 100 * nodes):
        settings = {"nodes": nodes, "broadcast": broadcast, "scheduler": scheduler}
        network = run_schedule(seed, byzantine=(nodes - 1) // 3, **settings)
        assert len(network.history) == network.rounds + 1


@pytest.mark.parametrize("nodes", [1, 2, 3])
def test_clusters_with_no_fault_to_spare_take_every_proposal(nodes):
    for seed in range(20):
        network = run_schedule(seed, nodes=nodes, byzantine=0, mishaps="blackouts", rounds=3)
        assert [len(state.subset) for state in network.history[1:]] == [nodes] * 3


def test_random_schedules_reach_the_rare_paths():
    counted, faults = Counter(), set()
    for seed in range(250):
        network = run_schedule(seed)
        counted += network.counted
        faults |= {fault for _, fault in network.faults}
    assert {"coin", "coin read early", "repair", "catch-up", "blackouts"} <= set(counted)
    assert {Fault.EQUIVOCATION, Fault.BAD_COIN, Fault.BAD_FRAGMENT, Fault.BAD_PAYLOAD} <= faults


def test_a_seed_replays_exactly():
    first, second = run_schedule(11), run_schedule(11)
    assert (first.events, first.history) == (second.events, second.history)


def test_a_failure_names_its_seed():
    with pytest.raises(Exception, match="--seed 3"):
        run_schedule(3, nodes=4, byzantine=3, scheduler="Reorder")
