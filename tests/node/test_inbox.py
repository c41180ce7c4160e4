import asyncio

import numpy as np

from dflc_node.aggregation.layout import Weights
from dflc_node.node.driver.inbox import SENDER_BUDGET, Inbox
from dflc_node.wire import frames
from dflc_node.wire.messages import Aux


def serve(founded, arrivals):
    """What is handled, when all of these arrive before the inbox gets its turn."""
    handled = []

    async def main():
        genesis, sliced = founded(Weights({"w": np.zeros(1)}, {})).genesis, asyncio.Event()
        inbox = Inbox(genesis, 100, None, None, lambda *pair: handled.append(pair), sliced.set)
        readers = [asyncio.create_task(inbox.put(*arrival)) for arrival in arrivals]
        await asyncio.sleep(0)
        held_up = [not reader.done() for reader in readers]
        running = asyncio.create_task(inbox.run(1))
        await asyncio.gather(*readers, sliced.wait())
        while inbox.buffers:
            sliced.clear()
            await sliced.wait()
        running.cancel()
        return held_up

    return handled, asyncio.run(main())


def test_equal_votes_are_handled_once_and_with_their_own_senders(founded):
    first, second, third = (Aux(1, proposer, 0, 1) for proposer in range(3))
    wave = frames.encode([first, second])
    arrivals = [(1, frames.notes_in(wave)), (2, frames.notes_in(wave)), (3, [second, third])]
    handled, _ = serve(founded, arrivals)
    assert handled == [({1, 2}, first), ({1, 2, 3}, second), ({3}, third)]


def test_only_a_sender_over_its_budget_is_held_up_and_loses_nothing(founded):
    flood = [Aux(round, 0, 0, 1) for round in range(SENDER_BUDGET)]
    handled, held_up = serve(founded, [(1, flood), (2, [Aux(1, 1, 0, 1)])])
    assert held_up == [True, False]
    assert [vote for senders, vote in handled if senders == {1}] == flood
