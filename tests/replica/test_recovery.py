"""A node that starts finds out from its peers whether it has forgotten anything."""

import pytest
from msgspec.structs import replace

from dflc_node.consensus.step import Standing
from dflc_node.node.status import dead_end
from dflc_node.replica.replica import Replica
from dflc_node.wire.faults import Fault
from dflc_node.wire.messages import BulkMessage, BVal, Mark, Proposal, Status
from tests.replica.test_replica import certificate, lone_replica
from tests.schedules.model import payload
from tests.schedules.network import SimulatedNetwork


def starting(nodes=7, **found):
    """Node 0, connected to all, and with a proposal ready."""
    network = SimulatedNetwork(nodes, seed=0, rounds=99)
    stored = network.nodes[0].disk.stored()._replace(**found)
    replica = Replica(network.keys.identity(0), network.broadcast, network.model.config, stored)
    replica.start()
    replica.propose(1, payload("ready"))
    for peer in range(1, nodes):
        replica.connected(peer)
    return network, replica


def announced(replica):
    return [message for _, message in replica.step.take().send if type(message) is Mark]


def idle(network):
    network.run_until(lambda: False)


def restart_all(network, backups, **found):
    for node in network.nodes:
        network.crash(node.index)
    for index, backup in backups.items():
        network.restore(index, backup)
    for node in network.nodes:
        network.restart(node.index, **found)


def test_a_node_signs_nothing_before_a_quorum_has_been_heard_and_has_stored_its_run():
    _, replica = starting()
    for peer in (1, 2, 3, 4):
        assert not announced(replica)
        replica.receive({peer}, Status(0, None))
    (mark,) = announced(replica)
    for peer in (1, 2, 3, 4):
        assert not (replica.live or replica.step.jobs)
        replica.receive({peer}, Status(0, None, your_mark=mark))
    assert replica.live[1].proposed


def test_a_peer_stores_a_run_before_it_says_so_and_only_once_a_connection():
    network, replica = lone_replica()
    first, second = (network.keys.signers[1].mark(run, 0, 0, 0) for run in (1, 2))
    replica.receive({1}, first)
    step = replica.step.take()
    assert [item.marks for item in step.persist] == [{1: first}]
    assert [message.your_mark for _, message in step.send] == [first]
    replica.receive({1}, second)
    assert not replica.step


@pytest.mark.parametrize("claim", [(1, 1, 0), (2, 0, 1)])
def test_a_vote_that_the_journal_lacks_makes_a_node_an_observer(claim):
    network, replica = lone_replica()
    mark = network.keys.signers[0].mark(0, *claim)
    replica.receive({2}, Status(1, None, your_mark=replace(mark, entries=9)))
    assert replica.step.take().faults == [(2, Fault.BAD_SIGNATURE)]
    assert replica.wants_proposal()
    replica.receive({1}, Status(1, None, your_mark=mark))
    assert not replica.wants_proposal()
    replica.step.take()
    replica.receive({1, 2}, BVal(1, 3, 0, 0))
    assert not replica.step


def test_a_signature_that_the_journal_lacks_makes_a_node_an_observer():
    network, replica = lone_replica()
    header = network.keys.signers[0].header(1, replica.state.digest, 5, bytes(32))
    for peer, shown in ((2, replace(header, length=6)), (1, header)):
        assert replica.wants_proposal()
        replica.connected(peer)
        replica.receive({peer}, Status(1, None, your_header=shown))
    assert not replica.wants_proposal()


def test_a_signature_counts_in_a_later_status_too():
    network, replica = starting()
    replica.receive({1}, Status(0, None))
    header = network.keys.signers[0].header(1, network.first.digest, 1, bytes(32))
    replica.receive({1}, Status(0, None, your_header=header))
    assert not replica.recovery.votes_in(1)


def test_a_proposal_that_still_waits_in_the_inbox_is_handed_back():
    network, body = SimulatedNetwork(4, seed=0), payload("from an earlier run")
    header = network.keys.signers[0].header(1, network.first.digest, len(body), body.digest)
    driver = network.nodes[1].driver
    driver.receive(0, [BulkMessage(Proposal(header), body)])
    driver.connected(0)
    statuses = [said for _, said in driver.replica.step.send if type(said) is Status]
    assert statuses[-1].your_header == header


def test_an_observer_waits_for_a_quorum_of_others_that_vote():
    network, replica = starting(damaged=True)
    proof = certificate(network, 5, b"s" * 32, (1, 2, 3))
    replica.receive({6}, Status(6, proof, observing=6))
    for peer in (1, 2, 3, 4, 5):
        assert replica.recovery.observing is None
        replica.receive({peer}, Status(6, proof))
    assert replica.recovery.observing == 8


@pytest.mark.parametrize("cause", ["recover", "backup", "run"])
def test_doubt_is_cleared_only_by_the_word_of_every_peer(cause):
    found = {
        "recover": {"recover": True},
        "backup": {"standing": Standing(doubted=True)},
        "run": {},
    }
    network, replica = starting(**found[cause])
    lost_run = network.keys.signers[0].mark(3, 0, 0, 0) if cause == "run" else None
    for peer in range(1, 7):
        assert not announced(replica)
        replica.receive({peer}, Status(0, None, your_mark=lost_run))
    assert [mark.run for mark in announced(replica)] == [4 if lost_run else 1]
    assert replica.recovery.votes_in(1)


def test_nothing_is_proposed_in_a_round_that_is_certified_already():
    network, replica = lone_replica()
    replica.receive({1}, Status(9, certificate(network, 8, b"s" * 32, (1, 2))))
    replica.propose(1, payload("perhaps for the second time"))
    assert not replica.live[1].proposed


@pytest.mark.parametrize("seed", range(6))
def test_a_copy_is_found_out_although_the_one_peer_with_its_proposal_is_down(seed):
    network = SimulatedNetwork(4, seed, rounds=1)
    node, network.marks_lead = network.nodes[1], True
    backup = node.disk.copy()
    network.run_until(lambda: node.replica.round and network.nodes[0].replica.round)
    for peer in (2, 3):
        network.cut(1, peer)
        network.cut(0, peer)
    idle(network)
    assert any(type(i) is BulkMessage and i.proposer == 1 for i in network.nodes[0].disk.journal[1])
    for index in (0, 1):
        network.crash(index)
    node.disk = backup  # and the network still knows all that it has said
    network.restart(1)
    idle(network)
    assert node.replica.recovery.doubted
    network.restart(0)
    network.run_to_end()
    assert not network.history[-1].excluded


@pytest.mark.parametrize("recover", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_all_homes_from_one_moment_simply_go_on(seed, recover):
    network = SimulatedNetwork(4, seed, rounds=3)
    network.run_until(lambda: network.events >= 150 * (seed + 1))
    restart_all(network, {}, recover=recover)
    network.run_to_end()
    assert [node.replica.recovery.observing for node in network.nodes] == [0] * 4


def after_two_restores(*, stopped_cleanly):
    network = SimulatedNetwork(4, seed=1, rounds=1)
    network.marks_lead = True
    network.run_to_end()
    backups = {index: network.nodes[index].disk.copy() for index in (0, 1)}
    network.rounds = 3
    restart_all(network, {})
    if stopped_cleanly:
        network.run_to_end()
    else:
        disk = network.nodes[2].disk
        network.run_until(
            lambda: {0, 1} <= {i for i, m in disk.stored().standing.marks.items() if m.round == 2}
        )
    network.rounds = 5
    restart_all(network, backups)
    return network


def test_more_than_f_old_copies_go_on_if_nobody_had_voted_in_the_next_round():
    network = after_two_restores(stopped_cleanly=True)
    network.run_to_end()
    assert len(network.history) == 6


def test_more_than_f_old_copies_that_had_voted_say_so_and_store_no_verdict():
    network = after_two_restores(stopped_cleanly=False)
    idle(network)
    for node in network.nodes:
        assert "node0, node1 are damaged or out of date" in dead_end(node.replica, network.quorums)
        assert (node.disk.final, node.disk.standing.observing) == (1, 0)
