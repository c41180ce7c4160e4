"""State sync: fetching a certified checkpoint, for a node that is behind or has lost its own.

Nothing that is fetched is believed. The certificate vouches for the state, the state names its
blobs, and each state names its parent.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial
from itertools import count
from time import monotonic
from typing import Any, NamedTuple, Self

import msgspec

from dflc_node.ledger.certificates import certifies
from dflc_node.ledger.state import State, decode_states
from dflc_node.network.waits import at_most, until
from dflc_node.node.driver.driver import Driver
from dflc_node.node.driver.executor import Executor, Work
from dflc_node.node.driver.requests import Requests
from dflc_node.node.driver.transfer import Part, Transfer
from dflc_node.node.events import Counted, Events, Faulted, Final, Settled
from dflc_node.storage.disk import Disk
from dflc_node.wire import frames
from dflc_node.wire.faults import Fault, FaultError
from dflc_node.wire.membership import Membership
from dflc_node.wire.messages import Certificate, FetchCheckpoint

log = logging.getLogger(__name__)

FAR = 3  # rounds behind, at which the peers have surely dropped this node's round
SHORTLY, AT_MOST = 0.5, 5.0  # seconds to wait for a round to finish by itself
_SURVEYS = 5  # in search of a checkpoint that an honest peer is sure to hold
_ALLOWANCE = 4.0  # seconds for peers that may all be faulty. It doubles each time that it runs out


class Offer(NamedTuple):
    """The answer to `FetchCheckpoint`."""

    certificate: Certificate
    state: State

    def encode(self) -> bytes:
        return frames.encode((self.certificate, [self.state.stored]))

    @classmethod
    def decode(cls, body: memoryview) -> Self:
        certificate, stored = frames.decode(_OFFER, body)
        if len(states := decode_states(memoryview(stored))) != 1:
            raise FaultError(Fault.MALFORMED, "it offers no state, or several")
        return cls(certificate, states[0])


_OFFER = msgspec.msgpack.Decoder(tuple[Certificate, msgspec.Raw])


class _Outlook:
    """Whether to give a transfer up: early, while little is lost, or if it slows to a crawl."""

    def __init__(self) -> None:
        self._started = monotonic()
        self._expected = 0.0  # seconds for the whole, going by the first quarter

    def is_poor(self, share_done: float, allowance: float) -> bool:
        elapsed = monotonic() - self._started
        if share_done < 0.25 and not self._expected:
            return elapsed > allowance / 4
        self._expected = self._expected or 4 * elapsed
        return elapsed > max(allowance, 2 * self._expected)


class StateSync:
    def __init__(
        self,
        driver: Driver,
        disk: Disk,
        requests: Requests,
        executor: Executor,
        events: Events,
        membership: Membership,
        connected: Collection[int],
        busy: Callable[[], bool],
    ) -> None:
        """`connected` is a live view. `busy` says whether the round is visibly finishing here."""
        self._driver, self._replica = driver, driver.replica
        self._disk = disk
        self._requests = requests
        self._executor = executor
        self._publish = events.publish
        self._membership = membership
        self._connected = connected
        self._busy = busy
        self._wake = asyncio.Event()
        self._leftovers = True  # there may be unfinished downloads, to drop once rounds go on
        self._attempts = count()
        self._allowance = _ALLOWANCE
        self._forgers: set[int] = set()  # never asked again
        self._empty_handed: set[int] = set()  # they could not mend this home, when last asked
        events.on(Settled, lambda _: self._wake.set() if self._lag > 0 else None)
        events.on(Final, lambda _: self._wake.set() if self._leftovers else None)

    @property
    def hopeless(self) -> bool:
        """Whether the home lacks its checkpoint, and every peer has said that it does too."""
        helpless = self._empty_handed | self._forgers
        return bool(self._disk.lack) and len(helpless) == self._membership.quorums.nodes - 1

    @property
    def _lag(self) -> int:
        return self._replica.finality.certified_round - self._replica.state.round

    @property
    def _peers(self) -> set[int]:
        return set(self._connected) - self._forgers

    async def run(self) -> None:
        while True:
            if not self._disk.lack and self._lag <= 0:
                self._wake.clear()
                await self._wake.wait()
                if self._leftovers and self._lag <= 0:
                    self._leftovers = False
                    await self._on_disk(self._disk.blobs.drop_downloads)
            if self._disk.lack or await self._stays_behind():
                if await self._attempt():
                    self._allowance = _ALLOWANCE
                    await until(lambda: not self._disk.lack, AT_MOST)
                else:
                    await asyncio.sleep(SHORTLY / 2)

    async def _stays_behind(self) -> bool:
        """Give the current round a chance to finish, and more while it is visibly finishing."""
        state, since = self._replica.state, monotonic()
        patience = min(max(state.delay / 1000, SHORTLY), AT_MOST)
        while self._replica.state is state and 0 < self._lag < FAR:
            if monotonic() - since > (10 * patience if self._busy() else patience):
                return True
            await asyncio.sleep(SHORTLY / 10)
        return self._lag >= FAR

    async def _attempt(self) -> bool:
        own = self._replica.state
        offer, answered = await self._choose()
        can_mend = self._disk.lack and own.round >= self._disk.known_final
        if not offer and not can_mend:
            self._empty_handed |= answered
            return False
        transfer = Transfer(
            offer.state if offer else own, own.round, self._disk, self._requests, self._executor
        )
        await self._on_disk(partial(self._disk.blobs.drop_downloads, transfer.states[-1].needs))
        self._leftovers = True
        await self._complete(transfer)
        if not transfer.whole:
            self._empty_handed -= transfer.sources(answered & self._peers)
            self._empty_handed |= answered - transfer.sources(answered)
            return False
        snapshot = await self._on_disk(transfer.snapshot)
        if not offer:
            log.info("mended the checkpoint of round %d from peers", own.round)
            self._driver.mend(snapshot)
        elif self._driver.adopt(transfer.states, snapshot, offer.certificate):
            log.info("caught up from round %d to %d", own.round, offer.state.round)
            self._publish(Counted("catch-up"))
        return True

    async def _on_disk(self, work: Callable[[], Any]) -> Any:
        return await self._executor.result(Work("consensus", work, 0, touches_disk=True))

    async def _choose(self) -> tuple[Offer | None, set[int]]:
        """The checkpoint that most peers offer as their rounds go on, and who answered."""
        honest = self._membership.quorums.one_honest
        for _ in range(_SURVEYS):
            answers = await self._survey()
            offers = {offer.state.digest: offer for offer in answers.values() if offer}
            backers = Counter(offer.state.digest for offer in answers.values() if offer)
            if backers.total() < honest or max(backers.values()) >= honest:
                break
        best = max(offers, key=lambda d: (backers[d], offers[d].state.round), default=b"")
        return offers.get(best), set(answers)

    async def _survey(self) -> dict[int, Offer | None]:
        """Ask every peer. After the first useful answer, the rest get about as long again."""
        request, started = FetchCheckpoint(next(self._attempts)), monotonic()
        peers = self._peers
        asked = {self._requests.ask(p, request): p for p in peers if self._requests.can_ask(p)}
        answers: dict[int, Offer | None] = {}
        waiting, deadline = set(asked), started + self._allowance
        while waiting and monotonic() < deadline:
            done, waiting = await asyncio.wait(waiting, timeout=0.1, return_when="FIRST_COMPLETED")
            for answer in done:
                if (body := answer.result()) is not None:
                    answers[asked[answer]] = self._read_offer(asked[answer], body)
            backers = Counter(offer.state.digest for offer in answers.values() if offer)
            if max(backers.values(), default=0) >= self._membership.quorums.one_honest:
                break
            if backers:
                deadline = min(deadline, 2 * monotonic() - started + SHORTLY / 2)
            elif self._peers - peers:
                return answers
        if waiting and not answers:
            self._allowance *= 2
        return answers

    def _read_offer(self, peer: int, body: memoryview) -> Offer | None:
        """None unless it would take this node forward."""
        try:
            offer = Offer.decode(body) if body else None
            if offer and not certifies(self._membership, *offer):
                raise FaultError(Fault.BAD_CHECKPOINT, "its certificate does not hold")
        except FaultError as error:
            self._discredit(peer, error)
            return None
        needed = max(self._replica.state.round + 1, self._disk.known_final)
        return offer if offer and offer.state.round >= needed else None

    async def _complete(self, transfer: Transfer) -> None:
        """Keep every peer busy until all is here, or there is a reason to choose anew."""
        outlook, done, progress = _Outlook(), self._replica.state.round, asyncio.Event()
        running: set[asyncio.Task[None]] = set()

        async def fetch(peer: int, part: Part, answer: asyncio.Future[memoryview | None]) -> None:
            try:
                await transfer.fetch(peer, part, answer)
            except FaultError as error:
                self._discredit(peer, error)
            progress.set()

        async with asyncio.TaskGroup() as tasks:
            while not transfer.whole and (sources := transfer.sources(self._peers)):
                if done < transfer.states[-1].round <= self._replica.state.round:
                    break
                # Those that hold it may all be faulty and drip it, while others have a newer one.
                doubtful = (
                    len(sources) <= self._membership.quorums.faulty and sources != self._peers
                )
                if outlook.is_poor(transfer.share_done, self._allowance) and doubtful:
                    self._allowance *= 2
                    break
                for peer in sorted(sources, key=lambda peer: self._requests.speeds[peer].seconds):
                    while self._requests.can_ask(peer) and (part := transfer.assign(peer)):
                        answer = self._requests.ask(peer, part)
                        running.add(task := tasks.create_task(fetch(peer, part, answer)))
                        task.add_done_callback(running.discard)
                progress.clear()
                await at_most(0.05, progress.wait())
            for task in running:
                task.cancel()

    def _discredit(self, peer: int, error: FaultError) -> None:
        self._forgers.add(peer)
        self._publish(Faulted(peer, Fault.BAD_CHECKPOINT, str(error)))
