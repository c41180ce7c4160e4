"""Sessions with all peers: dialling, accepting, greeting, and doing it again after a break.

Of each pair, the node with the higher index dials. The other knocks, which wakes the dialler and
lets both sides see a wrong address or genesis.
"""

import asyncio
import logging
import resource
import socket
import ssl
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from itertools import groupby
from operator import itemgetter

from dflc_node.network.addresses import Address
from dflc_node.network.connection import Connection
from dflc_node.network.greeting import Greeter, Origin, RefusedError
from dflc_node.network.session import Account, Listener, Pair, Session, Traffic
from dflc_node.network.tls import Pins
from dflc_node.network.token_bucket import TokenBucket
from dflc_node.network.waits import at_most
from dflc_node.wire import frames
from dflc_node.wire.faults import FaultError
from dflc_node.wire.messages import BulkMessage, Channel, ControlMessage, Message
from dflc_node.wire.quorums import Quorums

log = logging.getLogger(__name__)

MAX_GREETING = 300  # connections that have not yet shown a member's certificate
BEATS = 8  # the most peers that are sent a heartbeat in a second
FIRST_RETRY, LAST_RETRY = 0.1, 2.0
HANDSHAKES = 0.01  # seconds of CPU that it takes to connect to one peer, at most
_BROKEN = (OSError, EOFError, FaultError)


class _Peer:
    def __init__(self, nodes: int, payload_limit: int) -> None:
        # Several times what an honest peer sends, even one that repairs and resends.
        bulk = 4 * payload_limit + 2**16
        burst = 4 * bulk + (nodes + 6) * payload_limit + 2**20  # with a checkpoint that came late
        self.account = Account(
            messages=TokenBucket(2000 + 300 * nodes, per_second=1000, per_round=100 * nodes),
            bulk=TokenBucket(burst, per_second=max(payload_limit, 2**20), per_round=bulk),
            sessions=TokenBucket(5, per_second=1),
        )
        self.wake = asyncio.Event()
        self.tried = False  # a dial has failed
        self.half: Connection | None = None  # a vote connection, waiting for its bulk one
        self.accepted: asyncio.Queue[Pair] = asyncio.Queue()  # at most one, not yet served
        self.refused = False  # and that was logged


class Mesh:
    def __init__(
        self,
        me: int,
        addresses: Sequence[Address],
        pins: Pins,
        origin: Origin,
        payload_limit: int,
        patience: float,
        load: float,
        framing: Callable[[Sequence[ControlMessage]], bytes] = frames.batch,
    ) -> None:
        """`load` is the number of peers, times the members that share each of this host's cores."""
        self._me = me
        self._addresses = addresses
        self._pins = pins
        self._framing = framing
        self._patience = patience
        # When all start at once, handshakes that are given up and tried again would never end.
        self._rush = HANDSHAKES * load
        self._handshake_limit = patience + 4 * self._rush
        nodes = len(addresses)
        self._peers = {i: _Peer(nodes, payload_limit) for i in range(nodes) if i != me}
        self._greeting: dict[asyncio.Task[None], None] = {}  # oldest first
        self.sessions: dict[int, Session] = {}
        self._messages: list[
            tuple[Collection[int], ControlMessage]
        ] = []  # until the event loop comes round
        self._beat = max(nodes / BEATS, 1)
        self._greeter = Greeter(origin, Quorums.of(nodes), self._beat)
        # Strangers must never take the descriptors that the node needs for its files.
        self._max_greeting = min(MAX_GREETING, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)
        self.traffic = Traffic()
        self.strangers = 0  # connections refused at the handshake

    async def run(self, sockets: Sequence[socket.socket], listener: Listener) -> None:
        async with asyncio.TaskGroup() as tasks:
            for server in sockets:
                tasks.create_task(self._accept(server, tasks))
            for index in self._peers:
                tasks.create_task(self._maintain(index, listener))

    def send(self, peers: Collection[int], message: Message) -> None:
        """What is sent to a peer that is not connected is lost, and sent again on reconnecting."""
        if type(message) is BulkMessage:
            for peer in self.sessions.keys() & peers:
                self.sessions[peer].queue(message)
        else:
            if not self._messages:
                asyncio.get_running_loop().call_soon(self._write_control)
            self._messages.append((peers, message))

    def _write_control(self) -> None:
        """Most peers get the same messages, and those are encoded once."""
        runs: list[list[ControlMessage]] = []
        due = defaultdict[int, list[int]](list)
        for peers, run in groupby(self._messages, itemgetter(0)):
            for peer in peers:
                due[peer].append(len(runs))
            runs.append([message for _, message in run])
        self._messages.clear()
        framed: dict[tuple[int, ...], bytes] = {}
        for peer in self.sessions.keys() & due.keys():
            if (key := tuple(due[peer])) not in framed:
                framed[key] = self._framing([message for i in key for message in runs[i]])
            self.sessions[peer].write(framed[key])

    def unreachable(self, peer: int) -> bool:
        return peer not in self.sessions and self._peers[peer].tried

    def next_round(self, oldest_live: int) -> None:
        for peer in self._peers.values():
            peer.account.messages.next_round()
            peer.account.bulk.next_round()
        for session in self.sessions.values():
            session.retire(oldest_live)

    async def finish(self) -> None:
        """Give the last votes a moment to leave."""
        self._write_control()
        closing = [session.votes.finish() for session in self.sessions.values()]
        await at_most(1, asyncio.gather(*closing, return_exceptions=True))

    async def _maintain(self, index: int, listener: Listener) -> None:
        peer = self._peers[index]
        while True:
            pair = await self._connect(index)
            self._write_control()  # those for the last session must not open this one
            session = self.sessions[index] = Session(
                index, pair, peer.account, listener, self.traffic
            )
            peer.refused = False
            listener.connected(index, session.bulk.cipher)
            reason = await session.run(self._beat, self._patience)
            del self.sessions[index]
            listener.disconnected(index, reason)
            # Each session costs a resend of everything.
            await asyncio.sleep(peer.account.sessions.spend(1))

    async def _connect(self, index: int) -> Pair:
        if index < self._me:
            return await self._keep_trying(index, self._dial_both)
        # In a task of its own, so that a knock which hangs does not hold up the peer's dial.
        async with asyncio.TaskGroup() as tasks:
            knocking = tasks.create_task(self._keep_trying(index, self._knock))
            pair = await self._peers[index].accepted.get()
            knocking.cancel()
        return pair

    async def _keep_trying(
        self, index: int, attempt: Callable[[int], Awaitable[Pair | None]]
    ) -> Pair:
        peer, retry = self._peers[index], FIRST_RETRY
        while True:
            peer.wake.clear()
            try:
                if pair := await attempt(index):
                    return pair
            except RefusedError as refusal:
                self._complain(index, str(refusal))
                peer.tried = True
            except _BROKEN as error:
                log.debug("cannot reach node%d at %s: %r", index, self._addresses[index], error)
                peer.tried = True
            await at_most(retry, peer.wake.wait())
            retry = min(2 * retry, LAST_RETRY)

    async def _knock(self, index: int) -> None:
        """Not at once, since the peer may be dialling already."""
        await asyncio.sleep(self._rush)
        (await self._dial(index, Channel.KNOCK)).abort()

    async def _dial_both(self, index: int) -> Pair:
        votes = await self._dial(index, Channel.VOTES)
        try:
            return votes, await self._dial(index, Channel.BULK)
        except BaseException:
            votes.abort()
            raise

    async def _dial(self, index: int, channel: Channel) -> Connection:
        async with asyncio.timeout(self._handshake_limit):
            try:
                connection = await Connection.dial(self._addresses[index], self._pins.client)
            except ssl.SSLCertVerificationError:
                raise RefusedError(
                    "its certificate is not in this genesis, so it has another genesis; "
                    "check `peers`, and use homes from one `dflc init`"
                ) from None
            try:
                if (member := self._pins.member(connection.tls)) != index:
                    raise RefusedError(f"node{member} answers there; check the order of `peers`")
                await self._greeter.call(connection, index, channel)
            except BaseException:
                connection.abort()
                raise
        return connection

    async def _accept(self, server: socket.socket, tasks: asyncio.TaskGroup) -> None:
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(server)
            except OSError as error:
                log.debug("accept failed: %r", error)
                await asyncio.sleep(FIRST_RETRY)
                continue
            # The oldest gives way, so idle strangers cannot keep a member out.
            if len(self._greeting) >= self._max_greeting:
                oldest = next(iter(self._greeting))
                del self._greeting[oldest]
                oldest.cancel()
            task = tasks.create_task(self._greet(client))
            self._greeting[task] = None
            task.add_done_callback(lambda done: self._greeting.pop(done, None))

    async def _greet(self, client: socket.socket) -> None:
        connection = index = None
        try:
            async with asyncio.timeout(self._handshake_limit):
                connection = await Connection.accept(client, self._pins.server)
                index = self._pins.member(connection.tls)
                if index is None or index == self._me:
                    return
                channel = await self._greeter.answer(connection, index, self.sessions.get(index))
            self._admit(index, channel, connection)
            connection = None
        except RefusedError as refusal:
            assert index is not None
            self._complain(index, str(refusal))
        except _BROKEN:
            pass
        finally:
            self.strangers += index is None
            if connection:
                connection.close()

    def _admit(self, index: int, channel: Channel, connection: Connection) -> None:
        peer = self._peers[index]
        if index < self._me or channel is Channel.KNOCK:
            connection.close()
            peer.wake.set()
        elif channel is Channel.VOTES:
            if peer.half:
                peer.half.abort()
            peer.half = connection
        elif peer.half is None or peer.half.process != connection.process:
            connection.abort()
        else:
            for stale in peer.accepted.get_nowait() if peer.accepted.qsize() else ():
                stale.abort()
            # That process would not dial again if it still had the old session.
            if old := self.sessions.get(index):
                old.votes.abort()
            peer.accepted.put_nowait((peer.half, connection))
            peer.half = None

    def _complain(self, index: int, problem: str) -> None:
        peer = self._peers[index]
        if not peer.refused:
            log.warning("refusing node%d at %s: %s", index, self._addresses[index], problem)
        peer.refused = True
