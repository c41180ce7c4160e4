"""The frames that open a connection: the same protocol, the same genesis, and one process each.

Two running copies of a home would sign different things. So a member keeps its session for as long
as it is heard, and a second process that shows its certificate is told so. That one stops when
F + 1 peers have said it, as one of them is honest.
"""

import secrets
from time import monotonic
from typing import NamedTuple

from msgspec.structs import replace

from dflc_node.errors import DflcError
from dflc_node.network.connection import Connection
from dflc_node.network.session import Session
from dflc_node.wire import frames
from dflc_node.wire.messages import PROTOCOL_VERSION, Channel, Hello, Process
from dflc_node.wire.quorums import Quorums, node_names


class RefusedError(Exception):
    """The other end is not the peer that it should be."""


class Origin(NamedTuple):
    """What a peer must have in common with this node."""

    genesis: bytes
    upgraded_at: int | None  # see `Process`


class Greeter:
    def __init__(self, origin: Origin, quorums: Quorums, beat: float) -> None:
        self._genesis, self._upgraded_at = origin
        self._quorums = quorums
        self._beat = beat
        self._process = Process(secrets.token_bytes(16), origin.upgraded_at)
        self._rivals: dict[int, tuple[bytes, float]] = {}  # by member: another process, and when
        self._objectors: set[int] = set()  # the peers that hold a session with a copy of this node

    async def call(self, connection: Connection, peer: int, channel: Channel) -> None:
        connection.write(self._hello(channel) + frames.frame(self._process))
        _check_version(hello := frames.decode(frames.HELLO, await connection.read_frame()))
        answer = frames.decode(frames.PROCESS, await connection.read_frame())
        self._check_genesis(hello, answer)
        connection.process = answer.id
        if not answer.duplicate:
            self._objectors.discard(peer)
            return
        self._objectors.add(peer)
        if len(self._objectors) >= self._quorums.one_honest:
            raise DflcError(
                f"another copy of this home is running, and is connected to "
                f"{node_names(self._objectors)}; this one has stopped, since two would sign "
                "different things. Delete one of them"
            )
        raise ConnectionRefusedError

    async def answer(self, connection: Connection, peer: int, held: Session | None) -> Channel:
        """`held` is the session that this node has with that member already."""
        hello = frames.decode(frames.HELLO, await connection.read_frame())
        connection.write(self._hello(hello.channel))
        _check_version(hello)
        caller = frames.decode(frames.PROCESS, await connection.read_frame())
        connection.process, foreign = caller.id, hello.genesis != self._genesis
        if foreign or not held or held.ended or held.votes.process == caller.id:
            connection.write(frames.frame(self._process))
            self._check_genesis(hello, caller)
            self._rivals.pop(peer, None)
            return hello.channel
        if self._rivals.get(peer, (None,))[0] != connection.process:
            self._rivals[peer] = connection.process, monotonic()
        # The session may be that of a process which has died. The caller will try again.
        if held.heard_at < self._rivals[peer][1] + 1.5 * self._beat:
            raise ConnectionRefusedError
        connection.write(frames.frame(replace(self._process, duplicate=True)))
        raise RefusedError("a second copy of its home is running; the first keeps its connection")

    def _hello(self, channel: Channel) -> bytes:
        return frames.frame(Hello(PROTOCOL_VERSION, self._genesis, channel))

    def _check_genesis(self, hello: Hello, process: Process) -> None:
        if hello.genesis == self._genesis:
            return
        theirs, ours = process.upgraded_at, self._upgraded_at
        if None not in (theirs, ours) and theirs != ours:
            raise RefusedError(
                f"it was upgraded after round {theirs} and this node after round {ours}; the "
                "earlier one must run `dflc upgrade HOME --from FILE`, with an export of the later"
            )
        raise RefusedError(
            f"it has another genesis ({hello.genesis.hex()[:8]}, not "
            f"{self._genesis.hex()[:8]}); give every home the same genesis.json"
        )


def _check_version(hello: Hello) -> None:
    if hello.version != PROTOCOL_VERSION:
        raise RefusedError(
            f"it speaks protocol version {hello.version} and this node {PROTOCOL_VERSION}; "
            "install the same dflc on both, and run `dflc upgrade` on a home that is older"
        )
