import tracemalloc
from io import BytesIO

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dflc_node.wire import frames
from dflc_node.wire.blobs import STRIPE, cut, digest_of
from dflc_node.wire.faults import Fault, FaultError
from dflc_node.wire.messages import Aux, Certificate, Echo, Header, Shard, Status
from dflc_node.wire.quorums import MAX_NODES, Quorums

HEADER = Header(1, 2, bytes(32), 3, bytes(32), bytes(64))
LARGEST = Status(2**47, Certificate(2**47, bytes(32), ((127, bytes(64)),) * MAX_NODES), 0, HEADER)
VALID = [frames.encode(v) for v in ([Echo(HEADER), Aux(1, 2, 3, 1)], (Shard(HEADER, 1, ()), 9))]


@st.composite
def hostile(draw):
    valid, junk = draw(st.sampled_from(VALID)), draw(st.binary(max_size=64))
    place = draw(st.integers(0, len(valid)))
    huge = draw(st.sampled_from([b"\xdd", b"\xc6", b"\xdb", b"\xdf", b"\xc9"])) + b"\xff" * 4
    head, tail = valid[:place], valid[place + 1 :]
    return draw(st.sampled_from([junk, head, head + junk[:1] + tail, head + huge + tail]))


@pytest.mark.parametrize(
    "decoder", [frames.CONTROL, frames.BULK_HEADER, frames.HELLO, frames.PROCESS]
)
@given(data=hostile())
@example(data=b"\x91" * frames.MAX_FRAME)
@example(data=b"\x91\x92\xa1\xff\x00")
def test_any_bytes_decode_or_are_a_fault_without_a_large_allocation(decoder, data):
    tracemalloc.start()
    try:
        decoded = frames.decode(decoder, data)
        assert frames.decode(decoder, frames.encode(decoded)) == decoded
    except FaultError as error:
        assert error.fault is Fault.MALFORMED
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 200_000


def test_a_batch_is_split_to_fit_and_keeps_its_order():
    messages = [LARGEST, LARGEST, *(Aux(round, 0, 0, 1) for round in range(5000))]
    stream, found = BytesIO(frames.batch(messages)), []
    while prefix := stream.read(frames.PREFIX):
        found += frames.CONTROL.decode(stream.read(frames.checked_length(int.from_bytes(prefix))))
    assert found == messages


@pytest.mark.parametrize("length", [0, 5, STRIPE, 2 * STRIPE + 1])
def test_a_digest_does_not_depend_on_how_the_bytes_arrive(length):
    data = memoryview(bytes(range(251)) * 3000)[:length]
    assert digest_of(cut(data, 70_001)) == digest_of([data]) != digest_of([data, b"\0"])


def test_two_quorums_share_an_honest_node_and_the_honest_nodes_are_one():
    for quorums in map(Quorums.of, range(1, MAX_NODES + 1)):
        n, f = quorums.nodes, quorums.faulty
        assert 3 * f < n <= 3 * f + 3
        assert 2 * quorums.quorum - n > f == n - quorums.quorum
        assert (quorums.one_honest, quorums.honest_majority) == (f + 1, 2 * f + 1)
        assert quorums.fragments == quorums.quorum - f
