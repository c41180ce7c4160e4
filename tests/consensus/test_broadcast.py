"""Both broadcasts and the subset, as node 0 of 7 sees them: k = F + 1 = 3, and 2F + 1 = Q = 5."""

import pytest
from msgspec.structs import replace

from dflc_node.byzantine.broadcasts import corrupted
from dflc_node.consensus.coded import sign_fragments
from dflc_node.consensus.erasure import ErasureCode
from dflc_node.consensus.step import Decided, JournalEntry, Missing, QuorumIn
from dflc_node.wire.blobs import in_memory
from dflc_node.wire.faults import Fault
from dflc_node.wire.messages import (
    Aux,
    BulkMessage,
    BVal,
    Echo,
    FetchPayload,
    Ready,
    Repair,
    Shard,
    Term,
)
from tests.consensus.scripted import PARENT, Participant
from tests.schedules.model import payload

PAYLOAD = payload("an update " * 9)
FIVE = range(1, 6)


def fragment(node, index):
    return in_memory(ErasureCode(node.context.quorums).fragment(PAYLOAD, index))


def lacking_a_chosen_payload():
    node = Participant()
    header = node.dispersal(6, PAYLOAD).header
    node.hear(FIVE, Echo(header))
    node.hear(FIVE, Ready(1, 6, header.digest))
    node.hear(FIVE, Term(1, 6, 1))
    assert node.events(Missing) == [Missing(1, 6)]
    assert node.sent(FetchPayload) == []
    node.subset.repair(6)
    return node


def test_a_payload_is_journalled_in_the_step_that_echoes_it():
    node = Participant()
    offer = node.dispersal(6, PAYLOAD)
    node.hear([6], offer.bulks[0])
    assert node.step.persist == [JournalEntry(1, offer.bulks[0])]
    assert node.sent(Echo) == [(peer, Echo(offer.header)) for peer in range(1, 7)]


@pytest.mark.parametrize("flaw", ["parent", "body", "validity", "signature", "sender"])
def test_a_flawed_proposal_is_not_echoed(flaw):
    node = Participant()
    body = in_memory([b"\xc1"]) if flaw == "validity" else PAYLOAD
    head, body = node.dispersal(6, body, bytes(32) if flaw == "parent" else PARENT).bulks[0]
    if flaw == "signature":
        head = replace(head, header=replace(head.header, signature=bytes(64)))
    sender = 5 if flaw == "sender" else 6
    node.hear([sender], BulkMessage(head, payload("other") if flaw == "body" else body))
    assert node.step.send == node.step.persist == []
    assert [peer for peer, _ in node.step.faults] == [sender]


def test_a_second_proposal_is_not_echoed_but_makes_a_proof():
    node = Participant()
    first, second = (node.dispersal(6, payload(text)) for text in "ab")
    node.hear([6], first.bulks[0])
    node.hear([6], second.bulks[0])
    assert {echo for _, echo in node.sent(Echo)} == {Echo(first.header)}
    assert node.keys.membership.valid_proof(node.context.identity.evidence.proofs[6])


def test_ready_follows_a_quorum_of_echoes():
    node = Participant()
    header = node.dispersal(6, PAYLOAD).header
    node.hear([1, 2, 3, 4, 4], Echo(header))
    assert node.sent(Ready) == []
    node.hear([5], Echo(header))
    assert len(node.sent(Ready)) == 6


@pytest.mark.parametrize("broadcast", ["direct", "coded"])
def test_ready_spreads_at_f_plus_one_and_commits_at_two_f_plus_one(broadcast):
    node, ready = Participant(broadcast=broadcast), Ready(1, 6, b"d" * 32)
    node.hear([1, 2], ready)
    assert node.sent(Ready) == []
    node.hear([3], ready)
    assert len(node.sent(Ready)) == 6
    assert node.sent(Aux) == []  # its own is the fourth
    node.hear([4], ready)
    assert len(node.sent(Aux)) == 6


def test_a_missing_payload_is_rebuilt_from_k_fragments():
    node = lacking_a_chosen_payload()
    assert node.sent(FetchPayload) == [(peer, FetchPayload(1, 6, False)) for peer in FIVE]
    for holder in (5, 2, 4):
        assert node.subset.lacking == {6}
        node.hear([holder], BulkMessage(Repair(1, 6, False), fragment(node, holder)))
    assert node.subset.lacking == set()


def test_a_false_fragment_leads_to_a_whole_copy_and_is_blamed():
    node = lacking_a_chosen_payload()
    node.hear([5], BulkMessage(Repair(1, 6, False), corrupted(fragment(node, 5))))
    for holder in (2, 4):
        node.hear([holder], BulkMessage(Repair(1, 6, False), fragment(node, holder)))
    assert [peer for peer, want in node.sent(FetchPayload) if want.whole] == [1, 2, 3]
    node.hear([1], BulkMessage(Repair(1, 6, True), payload("a lie")))
    assert node.subset.lacking == {6}
    node.hear([2], BulkMessage(Repair(1, 6, True), PAYLOAD))
    assert node.subset.lacking == set()
    assert node.step.faults == [(1, Fault.BAD_FRAGMENT), (5, Fault.BAD_FRAGMENT)]


def test_repair_does_not_trust_a_length_that_only_f_nodes_echoed():
    node = Participant()
    header = node.dispersal(6, PAYLOAD).header
    node.hear([5, 6], Echo(node.keys.signers[6].header(1, PARENT, 1, header.digest)))
    node.hear(FIVE, Ready(1, 6, header.digest))
    node.subset.repair(6)
    assert node.sent(FetchPayload) == []
    node.hear([1, 2, 3], Echo(header))
    assert [peer for peer, _ in node.sent(FetchPayload)] == [1, 2, 3]


def test_a_request_is_answered_once_per_connection():
    node = Participant()
    node.hear([6], node.dispersal(6, PAYLOAD).bulks[0])
    node.hear([1, 1], FetchPayload(1, 6, False))
    assert [bulk.body.digest for _, bulk in node.sent(Repair)] == [fragment(node, 0).digest]
    node.subset.dismiss(1)
    node.subset.admit(1)
    node.hear([1], FetchPayload(1, 6, False))
    assert len(node.sent(Repair)) == 2


def test_coded_ready_follows_a_quorum_of_fragments():
    node = Participant(broadcast="coded")
    bulks = node.dispersal(6, PAYLOAD).bulks
    for holder in FIVE:
        assert node.sent(Ready) == []
        node.hear([holder], bulks[holder])
    assert len(node.sent(Ready)) == 6


def test_a_committed_coded_payload_is_decoded_from_k_fragments():
    node = Participant(broadcast="coded")
    offer = node.dispersal(6, PAYLOAD)
    node.hear(FIVE, Ready(1, 6, offer.header.digest))
    node.hear(FIVE, Term(1, 6, 1))
    for holder in (6, 1, 4):
        assert node.subset.lacking == {6}
        node.hear([holder], offer.bulks[holder])
    assert node.subset.lacking == set()


def test_fragments_that_are_no_codeword_are_refused():
    node = Participant(broadcast="coded")
    fragments = [fragment(node, index) for index in range(6)] + [corrupted(fragment(node, 6))]
    bulks = sign_fragments(node.keys.signers[6], 1, PARENT, PAYLOAD, fragments).bulks
    for holder in FIVE:  # these five alone would decode to a valid payload
        node.hear([holder], bulks[holder])
    assert node.sent(Ready) == []
    assert node.step.faults == [(6, Fault.BAD_FRAGMENT)]
    assert node.context.identity.evidence.proofs == {}


def test_a_fragment_must_be_proved_for_its_sender():
    node = Participant(broadcast="coded")
    head, body = node.dispersal(6, PAYLOAD).bulks[1]
    node.hear([2], BulkMessage(Shard(head.header, 2, head.path), body))
    assert node.step.faults == [(2, Fault.BAD_FRAGMENT)]


def test_nobody_is_voted_against_before_a_quorum_is_accepted():
    node = Participant()
    for proposer in FIVE:
        node.subset.close()
        assert node.sent(BVal) == node.events(QuorumIn) == []
        node.hear(FIVE, Ready(1, proposer, bytes(32)))
        node.hear(FIVE, Term(1, proposer, 1))
    assert {vote for _, vote in node.sent(BVal)} == {BVal(1, 0, 0, 0), BVal(1, 6, 0, 0)}


def test_the_grace_starts_when_a_quorum_has_committed_and_votes_wait_for_both():
    node = Participant()
    for proposer in FIVE:
        node.hear(FIVE, Ready(1, proposer, bytes(32)))
    assert node.events(QuorumIn) == [QuorumIn(1)]
    for proposer in FIVE:
        node.hear(FIVE, Term(1, proposer, 1))
    assert node.sent(BVal) == []
    node.subset.close()
    assert {vote for _, vote in node.sent(BVal)} == {BVal(1, 0, 0, 0), BVal(1, 6, 0, 0)}


def test_nothing_runs_for_an_excluded_node():
    node = Participant(excluded=[0, 6])
    node.subset.propose(PAYLOAD)
    node.hear([6], node.dispersal(6, PAYLOAD).bulks[0])
    assert node.step.send == []
    for proposer in FIVE:
        offer = node.dispersal(proposer, PAYLOAD)
        node.hear([proposer], offer.bulks[0])
        node.hear(FIVE, Ready(1, proposer, offer.header.digest))
        node.hear(FIVE, Term(1, proposer, 1))
    assert node.events(Decided) == [Decided(1, dict.fromkeys(FIVE, PAYLOAD))]
