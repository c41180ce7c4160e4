"""Attacks on timing and on the connections themselves."""

import asyncio
import random
from collections import defaultdict

from dflc_node.byzantine.attack import Attack
from dflc_node.byzantine.catalogue import Flag
from dflc_node.wire import frames
from dflc_node.wire.messages import (
    MAX_EPOCHS,
    Attest,
    Aux,
    BulkMessage,
    BVal,
    FetchCheckpoint,
    Fetched,
    Message,
    Ready,
    Signed,
)

_PAUSE = 0.01  # seconds between looks at whether a peer has taken the last burst


class Silent(Attack):
    def intercept(self, peer: int, message: Message) -> None:
        pass


class Delay(Attack):
    def intercept(self, peer: int, message: Message) -> None:
        asyncio.get_running_loop().call_later(self.options["seconds"], self.send, peer, message)


class Drip(Attack):
    """Offers its checkpoint at once, and then gives one true answer every so often."""

    def __init__(self, flag: Flag) -> None:
        super().__init__(flag)
        self._next = defaultdict[int, float](float)  # when each peer gets its last answer so far

    def intercept(self, peer: int, message: Message) -> None:
        match message:
            case BulkMessage(Fetched(request)) if type(request) is not FetchCheckpoint:
                loop = asyncio.get_running_loop()
                self._next[peer] = max(self._next[peer], loop.time()) + self.options["seconds"]
                loop.call_at(self._next[peer], self.send, peer, message)
            case _:
                self.send(peer, message)


class Flood(Attack):
    """Well-formed votes for every epoch and for rounds to come, and its last payload again."""

    def __init__(self, flag: Flag) -> None:
        super().__init__(flag)
        self._bulks: dict[int, BulkMessage] = {}

    def intercept(self, peer: int, message: Message) -> None:
        if isinstance(message, BulkMessage) and isinstance(message.head, Signed):
            self._bulks[peer] = message
        self.send(peer, message)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_PAUSE)
            for peer, session in list(self.node.mesh.sessions.items()) if self.active else ():
                if not session.votes.backlog:
                    session.votes.write(frames.batch(self._burst()))
                if session.idle.is_set() and peer in self._bulks:
                    session.queue(self._bulks[peer])

    def _burst(self) -> list[BVal | Aux | Ready | Attest]:
        now, noise = self.node.replica.round, random.randbytes(64)
        proposer, future = random.choice(self.peers), now + random.randrange(2, 10**9)
        return [
            *(BVal(now, proposer, epoch, 0) for epoch in range(1, MAX_EPOCHS)),
            *(Aux(now + 1, proposer, epoch, 1) for epoch in range(1, MAX_EPOCHS)),
            *(Ready(future + i, proposer, noise[:32]) for i in range(100)),
            *(Attest(future + i, noise[:32], noise) for i in range(100)),
        ]


class Garbage(Attack):
    async def run(self) -> None:
        while True:
            await asyncio.sleep(10 * _PAUSE)
            for session in list(self.node.mesh.sessions.values()) if self.active else ():
                session.votes.write(self._frame())

    def _frame(self) -> bytes:
        if random.random() < 0.02:
            return b"\xff" * frames.PREFIX  # announces 4 GB, which ends the connection
        body = random.choice(
            [
                random.randbytes(random.randrange(1, 300)),
                frames.encode([Aux(self.node.replica.round, 0, 0, 1)])[:-1],
                frames.encode([Aux(self.node.replica.round, 0, MAX_EPOCHS, 2)]),
                b"\xdd\xff\xff\xff\xff",  # a list of four billion messages
            ]
        )
        return len(body).to_bytes(frames.PREFIX) + body
