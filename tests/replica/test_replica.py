"""The protocol across rounds: the window, finality, restarts and lost journals."""

import tracemalloc
from itertools import product

import pytest

from dflc_node.consensus.step import JournalEntry
from dflc_node.errors import DflcError
from dflc_node.replica.replica import Replica
from dflc_node.wire.faults import Fault
from dflc_node.wire.messages import (
    MAX_EPOCHS,
    Aux,
    BulkMessage,
    BVal,
    Certificate,
    CoinShare,
    Conf,
    Echo,
    Status,
)
from tests.schedules.model import payload
from tests.schedules.network import SimulatedNetwork


def lone_replica(nodes=4):
    """Node 0 has been cleared and is in round 1, and from here on only the test talks to it."""
    network = SimulatedNetwork(nodes, seed=0, rounds=9)
    node = network.nodes[0]
    replica = Replica(
        network.keys.identity(0), network.broadcast, network.model.config, node.disk.stored(), 9
    )
    replica.start()
    for peer in range(1, nodes):
        replica.connected(peer)
    for mark in (None, network.keys.signers[0].mark(1, 0, 0, 0)):
        replica.receive(set(range(1, nodes)), Status(0, None, your_mark=mark))
    assert replica.round == 1
    replica.step.take()
    return network, replica


def certificate(network, round, state, signers):
    signatures = ((i, network.keys.signers[i].attest(round, state).signature) for i in signers)
    return Certificate(round, state, tuple(signatures))


def said(network, node, kind):
    return {slot: vote for slot, vote in network.said.items() if slot[:2] == (node, kind)}


def test_messages_for_future_rounds_take_a_fixed_number_of_slots():
    _, replica = lone_replica()
    for round in range(2, 500):
        for proposer in range(100):
            replica.receive({3}, Aux(round, proposer, 1, round % 2))
            replica.receive({3}, Aux(2, proposer, 1, round % 2))
    assert len(replica._early) == 4
    assert not replica.step


def test_a_slow_node_is_not_stranded_by_what_it_could_not_take():
    """It hears nothing until the rest are a round ahead, and then finishes without catching up."""
    network = SimulatedNetwork(4, seed=3, rounds=2)
    for peer in (0, 1, 2):
        network.cut(3, peer)
    network.run_until(lambda: False)
    assert [node.disk.final for node in network.nodes] == [2, 2, 2, 0]
    for peer in (0, 1, 2):
        network.connect(3, peer)
    network.run_until(lambda: False)
    assert network.nodes[3].disk.final == 2


def test_a_sender_holds_back_what_is_two_rounds_ahead_until_it_is_wanted():
    network = SimulatedNetwork(4, seed=3, rounds=3)
    network.crash(3)
    network.run_until(lambda: False)
    replica = network.nodes[0].replica
    replica.connected(3)
    for announced, expected in ((1, {2}), (2, {3})):
        replica.step.take()
        replica.receive({3}, Status(announced, None, 0))
        assert {message.round for _, message in replica.step.send} == expected


def test_a_restarted_node_repeats_its_proposal_and_its_votes():
    network = SimulatedNetwork(4, seed=7)
    network.run_until(lambda: said(network, 2, Aux) and (2, "payload", 1) in network.said)
    network.crash(2)
    before, network.said = network.said, {}
    network.restart(2)
    assert not network.nodes[2].replica.wants_proposal()
    network.nodes[2].replica.propose(1, payload("trained again"))
    network.run_to_end()
    assert {s: v for s, v in before.items() if s[0] == 2}.items() <= network.said.items()


def test_what_a_node_has_echoed_survives_its_crash():
    network = SimulatedNetwork(4, seed=1)
    network.run_until(lambda: len(said(network, 0, Echo)) >= 3)
    network.crash(0, lambda options: 0)
    held = {
        item.head.header for item in network.nodes[0].disk.journal[1] if type(item) is BulkMessage
    }
    assert {echo.header for echo in said(network, 0, Echo).values()} <= held


def test_every_vote_is_persisted_in_the_step_that_sends_it():
    _, replica = lone_replica()
    for peer in (1, 2):
        replica.receive({peer}, Status(1, None, 0))
        replica.receive({peer}, BVal(1, 3, 0, 0))
    votes = {message for _, message in replica.step.send}
    assert votes == {BVal(1, 3, 0, 0), Aux(1, 3, 0, 0)}
    assert {JournalEntry(1, vote) for vote in votes} == set(replica.step.persist)


def test_f_plus_one_attestations_make_a_certificate():
    network, replica = lone_replica(7)
    for node in (1, 2, 3):
        assert replica.finality.certified_round == 0
        replica.receive({node}, network.keys.signers[node].attest(1, b"s" * 32))
    assert replica.finality.certified_round == 1


def test_a_forged_attestation_does_not_count():
    network, replica = lone_replica()
    attest = network.keys.signers[1].attest(1, b"s" * 32)
    replica.receive({1}, attest)
    replica.receive({2}, attest)
    assert replica.finality.certified_round == 0
    assert replica.step.faults == [(2, Fault.BAD_SIGNATURE)]


@pytest.mark.parametrize("signers", [(1, 2), (1, 2, 2), (1, 1, 1)])
def test_a_certificate_with_too_few_or_repeated_signers_is_refused(signers):
    network, replica = lone_replica(7)
    replica.receive({1}, Status(9, certificate(network, 8, b"s" * 32, signers)))
    assert replica.finality.certified_round == 0
    assert replica.step.faults == [(1, Fault.BAD_SIGNATURE)]


def test_a_node_stops_if_its_state_differs_from_a_certified_one():
    network, replica = lone_replica()
    replica.computed(network.model.step(replica.state, {}))
    with pytest.raises(DflcError, match="differs from the certified"):
        replica.receive({1}, Status(2, certificate(network, 1, b"s" * 32, (1, 2))))


def test_a_node_is_never_more_than_two_rounds_past_a_certificate():
    network, replica = lone_replica()
    first = network.model.step(replica.state, {})
    replica.computed(first)
    replica.computed(network.model.step(first.state, {}))
    assert set(replica.live) == {1, 2}
    replica.receive({1}, network.keys.signers[1].attest(1, first.state.digest))
    assert set(replica.live) == {2, 3}


def test_more_than_f_culprits_stop_the_node():
    network, replica = lone_replica()
    for culprit in (2, 3):
        assert len(replica.accusations()) == culprit - 2
        for sender in (1, culprit):
            header = network.keys.signers[culprit].header(1, bytes(32), sender, bytes(32))
            replica.receive({sender}, Echo(header))
    with pytest.raises(DflcError, match="node2, node3 provably equivocated"):
        replica.accusations()


def test_one_member_of_128_can_park_little_in_any_round():
    _, replica = lone_replica(128)
    tracemalloc.start()
    for round, proposer, epoch in product((1, 2), range(128), range(0, MAX_EPOCHS, 2)):
        where = (round, proposer, epoch)
        for vote in (BVal(*where, 0), Conf(*where, 1), CoinShare(*where, bytes([epoch // 2]) * 96)):
            replica.receive({1}, vote)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 2_000_000
