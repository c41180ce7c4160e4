"""Arbitrary byte streams through the real framing, budgets and inbox."""

import asyncio
import tracemalloc
from unittest.mock import MagicMock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dflc_node.aggregation.layout import Weights
from dflc_node.network import token_bucket as budget
from dflc_node.network.connection import Connection
from dflc_node.network.session import CLOSED, Account, Session, Traffic
from dflc_node.network.token_bucket import TokenBucket
from dflc_node.node.driver.executor import Executor
from dflc_node.node.driver.inbox import Inbox
from dflc_node.node.driver.links import Links, length_limits
from dflc_node.node.driver.requests import Requests
from dflc_node.node.events import Events, Faulted
from dflc_node.storage.blobs import BlobStore
from dflc_node.wire import frames
from dflc_node.wire.faults import Fault
from dflc_node.wire.messages import Aux, Repair

LIMIT = 1000
VOTE, BULK_HEADER = Aux(1, 0, 0, 1), Repair(1, 0, True)


class Node(Links):
    """The real links, to a driver that only takes notes."""

    def __init__(self, genesis, folder):
        self.faults, self.received, events = [], [], Events()
        events.on(Faulted, lambda event: self.faults.append(event.fault))
        driver = MagicMock(inbox=Inbox("trust"))
        driver.receive = lambda peer, messages, frame=None: self.received.extend(messages)
        executor, limits = Executor("trust", disk_in_memory=False), length_limits(genesis, LIMIT)
        super().__init__(
            driver, Requests(None, events), BlobStore(folder), executor, events, limits
        )


@pytest.fixture(scope="module")
def feed(founded, tmp_path_factory):
    genesis, folder = founded(Weights({"w": np.ones(1)}, {})).genesis, tmp_path_factory.mktemp("in")

    async def serve(channel, stream):
        node, pair = Node(genesis, folder), (Connection(), Connection())
        for connection in pair:
            connection.connection_made(MagicMock())
        rest = memoryview(stream)
        while rest:
            room = pair[channel].get_buffer(-1)[: len(rest)]
            room[:], rest = rest[: len(room)], rest[len(room) :]
            pair[channel].buffer_updated(len(room))
        pair[channel].connection_lost(None)
        account = Account(*(TokenBucket(10**6, 10**6) for _ in range(3)))
        return node, await Session(1, pair, account, node, Traffic()).run(beat=1, patience=10)

    return lambda channel, stream: asyncio.run(serve(channel, stream))


def framed(body):
    return len(body).to_bytes(frames.PREFIX) + body


PIECES = (
    st.binary(max_size=30)
    | st.binary(max_size=30).map(framed)
    | st.integers(0, 2**32 - 1).map(lambda length: length.to_bytes(4))
    | st.integers(0, 2**48).map(lambda length: frames.frame((BULK_HEADER, length)))
    | st.sampled_from(
        [frames.frame([VOTE]), frames.frame((BULK_HEADER, 3)) + b"abc", frames.HEARTBEAT]
    )
)


@given(channel=st.integers(0, 1), pieces=st.lists(PIECES, max_size=6), cut=st.integers(0, 5))
def test_any_stream_ends_in_a_close_or_a_counted_fault(feed, channel, pieces, cut):
    stream = b"".join(pieces)
    tracemalloc.start()
    node, reason = feed(channel, stream[: len(stream) - cut])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert reason == CLOSED or node.faults[-1] is Fault.MALFORMED
    assert peak < 2_000_000


def test_a_frame_that_does_not_decode_is_counted_and_skipped(feed):
    node, _ = feed(0, framed(b"\xc1") + frames.frame([VOTE]))
    assert (node.faults, node.received) == ([Fault.MALFORMED], [VOTE])


@pytest.mark.parametrize(
    ("channel", "stream"),
    [
        (0, framed(bytes(frames.MAX_FRAME + 1))),
        (1, frames.frame((BULK_HEADER, LIMIT + 1)) + bytes(2000)),
    ],
    ids=["frame", "parcel"],
)
def test_one_byte_past_the_limit_ends_the_session(feed, channel, stream):
    node, reason = feed(channel, stream)
    assert (node.faults, node.received) == ([Fault.MALFORMED], [])
    assert reason != CLOSED


def test_a_budget_delays_overspending_and_fills_with_time_and_rounds(monkeypatch):
    clock = MagicMock(return_value=0)
    monkeypatch.setattr(budget, "monotonic", clock)
    allowance = TokenBucket(100, per_second=10, per_round=20)
    assert (allowance.spend(100), allowance.spend(50)) == (0, 5)
    allowance.next_round()
    clock.return_value = 1
    assert allowance.spend(0) == 2
    clock.return_value = 1000
    assert allowance.spend(110) == 1
