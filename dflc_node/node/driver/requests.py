"""The requests of state sync that await an answer, and how quickly each peer has answered."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass
from time import monotonic

from dflc_node.node.driver.outbox import Send
from dflc_node.node.events import Disconnected, Events, Faulted
from dflc_node.wire import frames
from dflc_node.wire.blobs import STRIPE
from dflc_node.wire.faults import Fault
from dflc_node.wire.messages import MAX_STRIPES, Fetch

MAX_OUTSTANDING = 4  # with one peer
ANSWER_LIMIT = MAX_STRIPES * STRIPE  # bytes
_SLOW, _SLOWER = 1.5, 10  # seconds, and times as long as another peer took for the same


@dataclass
class _Pending:
    answer: asyncio.Future[memoryview | None]
    asked_at: float
    overtaken_in: float | None = None  # the seconds that another peer needed


@dataclass
class Speed:
    """A peer's last answer."""

    seconds: float = 0.0
    length: int = 1

    def expected(self, length: int) -> float:
        """A small answer shows the round trip and not the rate, so it counts for only so much."""
        return self.seconds * min(max(length / self.length, 1), MAX_STRIPES)


class Requests:
    def __init__(self, send: Send, events: Events) -> None:
        self._send = send
        self._publish = events.publish
        self._pending = defaultdict[int, dict[Fetch, _Pending]](dict)
        self.speeds = defaultdict[int, Speed](Speed)
        events.on(Disconnected, self._on_disconnected)

    def can_ask(self, peer: int) -> bool:
        """A request that was given up counts until it is answered, so it cannot clog the link."""
        return len(self._pending[peer]) < MAX_OUTSTANDING

    def ask(self, peer: int, request: Fetch) -> asyncio.Future[memoryview | None]:
        """The answer is empty if the peer lacks it, and None if the connection breaks first."""
        if request not in self._pending[peer]:
            answer = asyncio.get_running_loop().create_future()
            self._pending[peer][request] = _Pending(answer, monotonic())
            self._send((peer,), request)
        return self._pending[peer][request].answer

    def served(self, peer: int, request: Fetch) -> None:
        """That peer's answer was right, so whoever else was asked has been overtaken."""
        for pending in self._pending.values():
            if request in pending:
                pending[request].overtaken_in = self.speeds[peer].seconds

    async def answered(
        self, peer: int, request: Fetch, length: int, pieces: AsyncIterator[memoryview]
    ) -> bool:
        """Read an answer. False if it was not asked for."""
        frames.checked_length(length, ANSWER_LIMIT)
        if request not in self._pending[peer]:
            return False
        body = bytearray()
        async for piece in pieces:
            body += piece
        pending = self._pending[peer].pop(request)
        seconds = monotonic() - pending.asked_at
        self.speeds[peer] = Speed(seconds, max(length, 1))
        if pending.overtaken_in and seconds > max(_SLOW, _SLOWER * pending.overtaken_in):
            detail = f"{seconds:.1f} s for what another sent in {pending.overtaken_in:.2f} s"
            self._publish(Faulted(peer, Fault.SLOW_SOURCE, detail))
        pending.answer.set_result(memoryview(body))
        return True

    def _on_disconnected(self, event: Disconnected) -> None:
        for pending in self._pending.pop(event.peer, {}).values():
            pending.answer.set_result(None)
