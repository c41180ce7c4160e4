"""Crashes at every point. The network itself checks that no vote or signature changes."""

from itertools import count

import pytest

from tests.schedules.network import SimulatedNetwork


def crash_points(**settings):
    """Each event of a run after which an honest node holds unsynced writes."""
    network = SimulatedNetwork(**settings)
    for stop in count(1):
        network.run_until(lambda stop=stop: network.events >= stop)
        if network.events < stop:
            return
        if network.last in network.honest and network.last.unsynced:
            yield stop, network.last.index, len(network.last.unsynced)


def stopped(stop, **settings):
    network = SimulatedNetwork(**settings)
    network.run_until(lambda: network.events >= stop)
    return network


@pytest.mark.parametrize(("broadcast", "seed"), [("direct", 1), ("coded", 2)])
def test_a_node_crashes_at_every_point_between_persist_and_send(broadcast, seed):
    settings = {"nodes": 4, "seed": seed, "byzantine": 1, "broadcast": broadcast, "rounds": 1}
    points = list(crash_points(**settings))
    assert len(points) > 50
    for stop, index, writes in points:
        # From nothing written to all written and nothing sent.
        for written in {0, stop % (writes + 1), writes + 1}:
            network = stopped(stop, **settings)
            network.crash(index, lambda options, written=written: min(written, options - 1))
            network.restart(index)
            network.run_to_end()


@pytest.mark.parametrize(("nodes", "stride"), [(4, 7), (7, 150)])
def test_all_honest_nodes_crash_at_once_beside_f_byzantine_ones(nodes, stride):
    settings = {"nodes": nodes, "seed": 5, "byzantine": (nodes - 1) // 3, "rounds": 3}
    whole = stopped(10**9, **settings).events
    for stop in range(1, whole, stride):
        network = stopped(stop, **settings)
        for node in network.honest:
            network.crash(node.index)
        for node in network.honest:
            network.restart(node.index)
        network.run_to_end()
        assert len(network.history) == 4
