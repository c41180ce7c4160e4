"""State sync's transfer, against peers that the test plays."""

import asyncio
import random

import numpy as np
import pytest
from msgspec.structs import replace

from dflc_node.aggregation.layout import Weights
from dflc_node.ledger.state import encode_states
from dflc_node.node.driver.executor import Executor
from dflc_node.node.driver.requests import MAX_OUTSTANDING, Requests
from dflc_node.node.driver.transfer import PIPELINE, Transfer
from dflc_node.node.events import Disconnected, Events
from dflc_node.storage import disk
from dflc_node.wire.blobs import STRIPE, Digester, in_memory
from dflc_node.wire.faults import FaultError
from dflc_node.wire.messages import FetchIndex, FetchStates, FetchStripes

MODEL = in_memory([random.Random(0).randbytes(20 * STRIPE + 5)])


class Fetcher:
    """One run of a node that wants round 3."""

    def __init__(self, genesis, home):
        self.chain, self.events, self.fetched = [genesis.state], Events(), 0
        for round in (1, 2, 3):
            parent = self.chain[-1]
            self.chain += [replace(parent, round=round, parent=parent.digest, model=MODEL.digest)]
        self.requests = Requests(lambda *_: None, self.events)
        executor = Executor("trust", disk_in_memory=True)
        self.transfer = Transfer(
            self.chain[-1], 0, disk.Disk(home, genesis), self.requests, executor
        )

    def truth(self, part):
        match part:
            case FetchStates(first, last):
                return encode_states(self.chain[first : last + 1])
            case FetchIndex():
                (digester := Digester()).update(MODEL.data)
                return digester.index()
            case FetchStripes(_, first, count):
                self.fetched += len(data := MODEL.data[first * STRIPE : (first + count) * STRIPE])
                return bytes(data)

    def ask(self, peer):
        part = self.transfer.assign(peer)
        answer = part and self.requests.ask(peer, part)
        return part, part and asyncio.create_task(self.transfer.fetch(peer, part, answer))

    async def serve(self, peer, twist=lambda part, body: body):
        """One request and its answer, if there is anything to ask of that peer yet."""

        async def pieces():
            yield body

        part, fetching = self.ask(peer)
        if part:
            body = twist(part, self.truth(part))
            await self.requests.answered(peer, part, len(body), pieces())
        await (fetching or asyncio.sleep(0.01))

    async def finish(self, peer):
        while not self.transfer.whole:
            await self.serve(peer)
        snapshot = self.transfer.snapshot()
        assert (snapshot.model, self.transfer.states) == (MODEL.data, self.chain[1:])


@pytest.fixture
def fetcher(founded, tmp_path):
    made = founded(Weights({"w": np.ones(4)}, {}))
    disk.initialise(tmp_path, made.model)
    return lambda: Fetcher(made.genesis, tmp_path)


def test_a_peer_that_never_answers_is_overtaken_and_asked_for_little(fetcher):
    async def main():
        node = fetcher()
        await node.serve(1)
        await node.serve(1)
        owed = [node.ask(2)[0] for _ in range(MAX_OUTSTANDING)]
        assert sum(part.count for part in owed if part) == PIPELINE
        await node.finish(1)
        assert node.fetched == len(MODEL)

    asyncio.run(main())


@pytest.mark.parametrize("interruption", ["connection", "process"])
def test_nothing_that_has_arrived_is_fetched_again(fetcher, interruption):
    async def main():
        node = fetcher()
        for _ in range(5):
            await node.serve(1)
        before, (_, lost) = node.fetched, node.ask(1)
        assert 0 < before < len(MODEL)
        node.events.publish(Disconnected(1))
        await lost
        if interruption == "process":
            node = fetcher()
            node.fetched = before
        await node.finish(2)
        assert node.fetched == len(MODEL)

    asyncio.run(main())


@pytest.mark.parametrize("kind", [FetchStates, FetchIndex, FetchStripes])
@pytest.mark.parametrize("lie", ["changed", "short"])
def test_a_false_or_short_answer_is_refused_at_once_and_spoils_nothing(fetcher, kind, lie):
    async def main():
        def twist(part, body):
            if not isinstance(part, kind):
                return body
            if lie == "changed":
                return body[:40] + bytes([body[40] ^ 1]) + body[41:]
            return encode_states(node.chain[2:3]) if kind is FetchStates else body[:-32]

        node = fetcher()
        with pytest.raises(FaultError):
            for _ in range(3):
                await node.serve(1, twist)
        await node.finish(2)

    asyncio.run(main())
