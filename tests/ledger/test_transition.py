import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from dflc_node.aggregation.layout import Weights
from dflc_node.aggregation.reports import CERTAIN, UNTRIED, Report
from dflc_node.errors import DflcError
from dflc_node.ledger.genesis import Genesis
from dflc_node.ledger.payload import FORMAT, MAX_DELAY, Trailer
from dflc_node.ledger.transition import Transition
from dflc_node.wire.blobs import in_memory
from dflc_node.wire.faults import Fault
from dflc_node.wire.messages import Proof

WEIGHTS = Weights(
    {"w": np.ones(1500, np.float32)},
    {"variance": np.float32([1, 1]), "count": np.array(0), "mask": np.array([True])},
)


class Cluster:
    def __init__(self, founded, nodes=4, **agreed):
        self.founded = founded(WEIGHTS, nodes, **agreed)
        self.transition = Transition(self.founded.genesis, in_memory)
        self.payloads = self.transition.payloads

    def payload(self, change=0.5, delay=1, proofs=(), **buffers):
        update = memoryview(bytearray(self.founded.model.data))
        named = self.founded.layout.named(update)
        named.parameters["w"][:] = change
        for name, value in buffers.items():
            named.buffers[name][...] = value
        return in_memory(self.payloads.write(update, self.founded.model.data, delay, proofs))

    def proof(self, culprit, round=1):
        sign = self.founded.signers[culprit].header
        return Proof(sign(round, bytes(32), 1, bytes(32)), sign(round, bytes(32), 2, bytes(32)))

    def step(self, *payloads, before=None):
        assert not any(map(self.payloads.check, payloads))
        return self.transition.apply(before or self.founded.first, dict(enumerate(payloads)))


@pytest.fixture(scope="module")
def four(founded):
    return Cluster(founded)


def test_parameters_move_by_the_mean_and_buffers_take_the_lower_median(four):
    after = four.step(
        four.payload(variance=[3, -0.0], count=5),
        four.payload(variance=[-1e30, -0.0], count=6),
        four.payload(variance=[4, 2], count=7),
        four.payload(),
    )
    parameters, buffers = four.founded.layout.named(after.model)
    assert set(parameters["w"]) == {1.5}
    assert buffers["variance"].tobytes() == np.float32([1, 0]).tobytes()
    assert (buffers["count"], after.state.weights) == (5, (0.25,) * 4)
    assert after.state.parent == four.founded.first.state.digest


def test_an_unchanged_model_is_an_empty_update_with_no_weight(four):
    assert len(four.payload(0)) < 20
    assert four.step(four.payload(0), *[four.payload()] * 3).state.weights[0] == 0


@pytest.mark.parametrize("updates", [0, 2])
def test_a_round_in_which_liars_could_be_the_majority_changes_nothing(four, updates):
    state = four.step(*[four.payload()] * updates, *[four.payload(0)] * (4 - updates)).state
    assert (state.model, state.weights) == (four.founded.model.digest, (0,) * 4)


def test_a_proof_excludes_from_that_state_on_and_the_lowest_proposers_is_kept(four):
    carriers = [four.payload(proofs=(four.proof(3, round),)) for round in (7, 5)]
    first = four.step(four.payload(), *carriers, four.payload())
    assert first.state.proofs == (four.proof(3, 7),)
    assert first.state.weights[3] == first.state.trust[3] == 0
    second = four.step(four.payload(), four.payload(0), four.payload(0), before=first)
    assert second.state.excluded == {3}
    assert second.state.weights[0] == 1  # with the one liar out, a lone update is honest


def test_more_than_f_culprits_stop_the_cluster(four):
    with pytest.raises(DflcError, match="node2, node3 provably"):
        four.step(*(four.payload(proofs=(four.proof(culprit),)) for culprit in (2, 3, 3)))


@pytest.mark.parametrize(("rank", "expected"), [(None, 50), (1, 30), (4, 40), (99, 50)])
def test_liars_cannot_move_the_delay_outside_the_honest_estimates(founded, rank, expected):
    seven = Cluster(founded, 7, grace={"rank": rank})
    estimates = (MAX_DELAY, 0, 30, 50, 40, 1, MAX_DELAY)
    assert seven.step(*(seven.payload(delay=ms) for ms in estimates)).state.delay == expected


def test_the_largest_honest_payload_fits_the_limit(founded):
    big = Cluster(founded, 13)
    proofs = tuple(big.proof(culprit, 2**47) for culprit in range(9, 13))
    payload = big.payload(delay=10**12, proofs=proofs, variance=2, count=1, mask=False)
    report = Report(bytes(13), bytes(13))
    payload = in_memory(big.payloads.read(payload).amended(age=30, report=report))
    assert big.payloads.check(payload) is None
    assert len(payload) <= big.payloads.limit


def test_false_proofs_are_refused(four, founded):
    true, stranger = four.proof(3), Cluster(founded).proof(3)
    for false in (
        Proof(true.first, true.first),
        Proof(true.first, replace(true.first, length=9)),
        Proof(true.first, four.proof(3, 2).second),
        Proof(true.first, four.proof(2).second),
        Proof(replace(true.first, proposer=99), replace(true.second, proposer=99)),
        stranger,
    ):
        assert four.payloads.check(four.payload(proofs=(false,))) is Fault.FALSE_ACCUSATION


def test_invalid_payloads_are_refused(four):
    body = bytes(four.payloads.read(four.payload()).body)
    for data, places in (
        (body[:-1] + b"\x1f", ()),  # an exponent of 31
        (body[:-1] + b"\xc3", ()),  # and of -61
        (body + b"\0", ()),
        (body + b"\2", (2,)),  # no boolean
        (body + b"\1\1", (2, 2)),
        (body + b"\1", (3,)),
        (b"\1", (2,)),
    ):
        blob = in_memory([data, Trailer(FORMAT, 1, (), places).framed()])
        assert four.payloads.check(blob) is Fault.BAD_PAYLOAD
    assert four.payloads.check(four.payload(variance=np.nan)) is Fault.BAD_PAYLOAD
    assert four.payloads.check(in_memory([Trailer(1, 1, (), ()).framed()])) is Fault.BAD_PAYLOAD


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"age": 30, "report": Report(bytes([UNTRIED] * 4), bytes([CERTAIN] * 4))}, None),
        ({"age": 31}, Fault.BAD_PAYLOAD),
        ({"age": -1}, Fault.BAD_PAYLOAD),
        ({"report": Report(bytes([0, 0, 0, UNTRIED + 1]))}, Fault.BAD_PAYLOAD),
        ({"report": Report(b"", bytes([CERTAIN + 1] * 4))}, Fault.BAD_PAYLOAD),
        ({"report": Report(bytes(3))}, Fault.BAD_PAYLOAD),
        ({"report": Report(b"", bytes(5))}, Fault.BAD_PAYLOAD),
    ],
)
def test_ages_and_reports_are_bounded(four, changes, fault):
    blob = in_memory(four.payloads.read(four.payload()).amended(**changes))
    assert four.payloads.check(blob) is fault


@given(data=st.data())
def test_any_bytes_are_a_fault_or_a_payload_that_can_be_aggregated(four, data):
    valid = bytes(four.payload(proofs=(four.proof(3),), variance=2, mask=False).data)
    place = data.draw(st.integers(0, len(valid)) | st.integers(len(valid) - 330, len(valid)))
    junk = data.draw(st.binary(max_size=40) | st.just(b"\xff" * 4) | st.just(bytes(10**5)))
    blob = in_memory(
        [
            data.draw(
                st.sampled_from(
                    [
                        junk,
                        valid[:place],
                        valid[place:],
                        valid[:place] + junk + valid[place + len(junk) :],
                    ]
                )
            )
        ]
    )
    tracemalloc.start()
    fault = four.payloads.check(blob)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000
    if fault is None:
        after = four.step(blob, four.payload(), four.payload())
        assert np.isfinite(four.founded.layout.flat(after.model)).all()


def test_the_genesis_hash_survives_other_line_ends_and_covers_the_settings(four):
    text = four.founded.genesis.text
    assert Genesis(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")).digest == Genesis(text).digest
    assert Genesis(text.replace(b'"int8"', b'"int16"')).digest != Genesis(text).digest
