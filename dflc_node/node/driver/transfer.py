"""Fetching one checkpoint, and the states that lead to it, from all peers at once.

The work is cut into small requests that are checked one by one, and a peer is asked for more as it
answers. So each gives what its speed allows, a break loses only what was under way, and there is
nothing to cancel. A peer that has run out of work asks again for what a slower one still owes.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Collection
from functools import partial
from time import monotonic

from msgspec.structs import replace

from dflc_node.ledger.certificates import is_chain
from dflc_node.ledger.state import Snapshot, State, decode_states
from dflc_node.node.driver.executor import Executor, Work
from dflc_node.node.driver.requests import Requests
from dflc_node.storage.disk import Disk
from dflc_node.storage.downloads import Download
from dflc_node.wire.blobs import STRIPE, Blob, digest_of_index
from dflc_node.wire.faults import Fault, FaultError
from dflc_node.wire.messages import MAX_STRIPES, FetchIndex, FetchStates, FetchStripes

Part = FetchStates | FetchIndex | FetchStripes

PIPELINE = 2  # requests under way with each peer, so that the link stays busy
_BRISK, _SLUGGISH = 0.25, 1.0  # seconds for an answer, at which the next is doubled or halved
_OVERDUE = 3  # times as long as another peer would take


def states_per_answer(nodes: int) -> int:
    """As many as fit in a stripe."""
    return STRIPE // (500 + 100 * nodes + 400 * (nodes // 3))


class Transfer:
    def __init__(
        self, target: State, after: int, disk: Disk, requests: Requests, executor: Executor
    ) -> None:
        """`after` is the last round whose state is here already."""
        self.states = [target]
        self._after = after
        self._disk = disk
        self._requests = requests
        self._executor = executor
        self._blobs: dict[bytes, Blob] = {d: b for d in target.needs if (b := disk.blob(d))}
        self._downloads: dict[bytes, Download] = {}
        self._todo = deque[Part](FetchIndex(d) for d in target.needs if d not in self._blobs)
        self._asked: dict[Part, dict[int, float]] = {}  # of whom, and when
        self._stripes = defaultdict[int, int](lambda: 1)  # to ask each peer for at a time
        self.lacks = defaultdict[int, set[bytes | None]](set)  # by peer; None is for the states
        self._checking = 0
        self._want_states()

    @property
    def whole(self) -> bool:
        return not (self._todo or self._asked or self._checking)

    def snapshot(self) -> Snapshot:
        """Once it is whole. It touches the disk."""
        fetched = {digest: download.finish() for digest, download in self._downloads.items()}
        return Snapshot(self.states[-1], self._blobs | fetched)

    @property
    def share_done(self) -> float:
        """Of the stripes. A blob counts as one until its length is known."""
        total = sum(download.stripes for download in self._downloads.values())
        left = sum(len(download.missing) for download in self._downloads.values())
        unknown = set(self.states[-1].needs) - self._downloads.keys() - self._blobs.keys()
        return (total - left) / max(total + len(unknown), 1)

    def sources(self, peers: Collection[int]) -> set[int]:
        """Those that may hold any of what is left."""
        left = {_subject(part) for part in (*self._todo, *self._asked)}
        return {peer for peer in peers if self._checking or left - self.lacks[peer]}

    def assign(self, peer: int) -> Part | None:
        """What to ask this peer for next, if anything."""
        if sum(peer in who for who in self._asked.values()) >= PIPELINE:
            return None
        if part := self._fresh(peer) or self._overdue(peer):
            self._asked.setdefault(part, {})[peer] = monotonic()
        return part

    async def fetch(self, peer: int, part: Part, answer: asyncio.Future[memoryview | None]) -> None:
        """Await the answer to what was assigned. It raises if that is false."""
        try:
            body = await asyncio.shield(answer)
            if body is not None and not body:
                self.lacks[peer].add(_subject(part))
            elif body and part in self._asked:
                await self._take(part, body)
                self._requests.served(peer, part)
                self._pace(peer, part)
        finally:
            if part in self._asked:
                del self._asked[part][peer]
                if not self._asked[part]:
                    del self._asked[part]
                    self._todo.appendleft(part)

    def _fresh(self, peer: int) -> Part | None:
        part = next((part for part in self._todo if _subject(part) not in self.lacks[peer]), None)
        if part:
            self._todo.remove(part)
        if isinstance(part, FetchStripes) and part.count > (count := self._stripes[peer]):
            self._todo.appendleft(FetchStripes(part.digest, part.first + count, part.count - count))
            return replace(part, count=count)
        return part

    def _overdue(self, peer: int) -> Part | None:
        speed, now = self._requests.speeds[peer], monotonic()
        for part, who in self._asked.items():
            length = STRIPE * part.count if isinstance(part, FetchStripes) else 1
            late = now - max(who.values()) > 0.1 + _OVERDUE * speed.expected(length)
            if late and peer not in who and _subject(part) not in self.lacks[peer]:
                return part
        return None

    def _pace(self, peer: int, part: Part) -> None:
        seconds = self._requests.speeds[peer].seconds
        if isinstance(part, FetchStripes) and not _BRISK <= seconds <= _SLUGGISH:
            wanted = 2 * self._stripes[peer] if seconds < _BRISK else self._stripes[peer] // 2
            self._stripes[peer] = min(max(wanted, 1), MAX_STRIPES)

    async def _take(self, part: Part, body: memoryview) -> None:
        self._checking += 1
        try:
            match part:
                case FetchStates():
                    self._take_states(part, body)
                case FetchIndex():
                    await self._take_index(part, bytes(body))
                case FetchStripes():
                    await self._take_stripes(part, body)
        finally:
            self._checking -= 1

    def _want_states(self) -> None:
        """Backwards, since each state vouches for its parent."""
        last, page = self.states[0].round - 1, states_per_answer(len(self.states[0].trust))
        if last > self._after:
            self._todo.appendleft(FetchStates(max(last - page, self._after) + 1, last))

    def _take_states(self, part: FetchStates, body: memoryview) -> None:
        states = decode_states(body)
        if not states or states[0].round != part.first or not is_chain([*states, self.states[0]]):
            raise FaultError(Fault.BAD_CHECKPOINT, "its states are not those that were asked for")
        del self._asked[part]
        self.states[:0] = states
        self._want_states()

    async def _take_index(self, part: FetchIndex, index: bytes) -> None:
        if digest_of_index(index) != part.digest:
            raise FaultError(Fault.BAD_CHECKPOINT, "a part does not match its hash")
        del self._asked[part]
        start = partial(Download, self._disk.blobs, part.digest, index)
        download = await self._executor.result(
            Work("consensus", start, int.from_bytes(index[:8]), True)
        )
        self._downloads[part.digest] = download
        runs: list[list[int]] = []  # [first, count]
        for stripe in sorted(download.missing):
            if runs and sum(runs[-1]) == stripe:
                runs[-1][1] += 1
            else:
                runs.append([stripe, 1])
        self._todo += (FetchStripes(part.digest, *run) for run in runs)

    async def _take_stripes(self, part: FetchStripes, body: memoryview) -> None:
        write = partial(self._downloads[part.digest].write, part.first, part.count, body)
        if not await self._executor.result(Work("consensus", write, len(body), True)):
            raise FaultError(Fault.BAD_CHECKPOINT, "a part does not match its hash")
        self._asked.pop(part, None)


def _subject(part: Part) -> bytes | None:
    return None if isinstance(part, FetchStates) else part.digest
