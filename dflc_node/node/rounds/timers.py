"""A node's timers: when to close a round, and when to ask for a repair."""

import math
from collections.abc import Mapping
from functools import partial

from dflc_node.consensus.step import Missing, QuorumIn
from dflc_node.consensus.subset import CommonSubset
from dflc_node.network.waits import POLL
from dflc_node.node.driver.driver import Driver
from dflc_node.node.driver.executor import Action, Scheduler
from dflc_node.node.events import Advanced, Connected, Disconnected, Events, Settled
from dflc_node.node.rounds.deadlines import Deadlines
from dflc_node.wire.messages import BulkHeader, Proposal


class Timers:
    def __init__(
        self,
        driver: Driver,
        deadlines: Deadlines,
        scheduler: Scheduler,
        events: Events,
        receiving: Mapping[int, BulkHeader],
    ) -> None:
        """`receiving` is a live view of what is arriving from each peer."""
        self._driver, self._replica = driver, driver.replica
        self._deadlines = deadlines
        self._scheduler = scheduler
        self._receiving = receiving
        self._open: set[int] = set()  # rounds that have their quorum, and are not closed
        self._alarm: tuple[float, Action] = math.inf, lambda: None  # when, and what cancels it
        events.on(Connected, lambda event: deadlines.connected(event.peer, scheduler.now()))
        events.on(Disconnected, lambda event: deadlines.disconnected(event.peer, scheduler.now()))
        events.on(Advanced, self._on_advanced)
        events.on(QuorumIn, lambda event: self._open.add(event.round))
        events.on(Settled, lambda _: self._close_what_is_due())
        events.on(Missing, self._on_missing)

    def _on_advanced(self, event: Advanced) -> None:
        delay = event.snapshot.state.delay
        self._deadlines.begin(event.since, delay, first=event.cause == "started")

    def _close_what_is_due(self) -> None:
        for round in sorted(self._open):
            live, now = self._replica.live.get(round), self._scheduler.now()
            due = self._close_at(live, now) if live and round > self._replica.state.round else now
            if due <= now:
                self._open.remove(round)
                self._driver.close(round)
            elif due < self._alarm[0]:
                self._alarm[1]()
                self._alarm = due, self._scheduler.later(due - now + 0.001, self._ring)

    def _ring(self) -> None:
        self._alarm = math.inf, lambda: None
        self._close_what_is_due()

    def _close_at(self, live: CommonSubset, now: float) -> float:
        self._deadlines.quorum_at = self._deadlines.quorum_at or now
        if not live.uncommitted:
            return now
        observers = self._replica.recovery.observers(live.context.round)
        due = self._deadlines.close_at(live.uncommitted - observers)
        if due <= now and self._replica.awaited():
            return self._deadlines.give_up_at
        return due

    def _on_missing(self, event: Missing) -> None:
        """A payload that is still arriving gets the grace, since a repair would double its cost."""
        patience = max(self._deadlines.grace, self._deadlines.delay / 2)
        repair = partial(self._repair, event, self._scheduler.now() + patience)
        self._scheduler.later(2 * POLL, repair)

    def _repair(self, missing: Missing, latest: float) -> None:
        live, head = self._replica.live.get(missing.round), self._receiving.get(missing.proposer)
        arriving = live and (isinstance(head, Proposal) or live.checking(missing.proposer))
        if arriving and self._scheduler.now() < latest:
            self._scheduler.later(POLL, partial(self._repair, missing, latest))
        else:
            self._driver.repair(missing.round, missing.proposer)
