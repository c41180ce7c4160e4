"""The way out: persist, then send. Nothing leaves a node by another path."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from time import monotonic

from dflc_node.consensus.step import Durable, Retire, Step
from dflc_node.node.hooks import Send
from dflc_node.node.telemetry.metrics import Metrics
from dflc_node.storage.disk import Disk
from dflc_node.storage.files import disk_errors
from dflc_node.wire.messages import Certificate

PATIENCE = 0.001  # seconds for each peer: several times what a write and its read cost


class Outbox:
    def __init__(
        self,
        home: Path,
        disk: Disk,
        send: Send,
        load: float,
        stored: Callable[[list[Durable]], None],
        metrics: Metrics,
    ) -> None:
        """`load` is the number of peers, times the members that share each of this host's cores."""
        self._home = home
        self._disk = disk
        self._send = send
        self._patience = PATIENCE * load
        self._stored = stored
        self._metrics = metrics
        self._thread = ThreadPoolExecutor(1, "dflc-disk")
        self._waiting = Step()
        self._filled = asyncio.Event()
        self._ripe = asyncio.Event()
        self._committing = False
        self._committed = asyncio.Event()

    def put(self, step: Step) -> None:
        if step.persist or self._waiting.persist or self._committing:
            self._waiting.persist += step.persist
            self._waiting.send += step.send
            self._filled.set()
            if step.ripe:
                self._ripe.set()
        else:
            self._release(step)

    async def run(self) -> None:
        """All that gathers during one commit goes into the next."""
        with disk_errors(self._home):
            while True:
                await self._filled.wait()
                await self._ripened()
                batch, self._committing, started = self._waiting.take(), True, monotonic()
                self._filled.clear()
                self._ripe.clear()
                light = self._disk.is_light(batch.persist)
                await self._on_disk(partial(self._disk.commit, batch.persist), light=light)
                self._metrics.fsyncs.observe(monotonic() - started)
                self._committing = False
                self._release(batch)
                if not self._waiting.persist:
                    self._filled.clear()
                    self._ripe.clear()
                    self._release(self._waiting.take())
                self._stored(batch.persist)
                self._committed.set()
                if any(type(item) in (Retire, Certificate) for item in batch.persist):
                    await self._on_disk(self._disk.prune, light=self._disk.small)

    async def _ripened(self) -> None:
        """A vote that misses a commit waits for two, so the rest of a wave is given one's time."""
        if not self._ripe.is_set():
            patience = self._patience + min(self._disk.syncer.seconds, 0.25)
            timer = asyncio.get_running_loop().call_later(patience, self._ripe.set)
            await self._ripe.wait()
            timer.cancel()

    async def _on_disk(self, work: Callable[[], None], *, light: bool) -> None:
        if light and self._disk.syncer.quick:
            self._metrics.on_loop("store", work)
        else:
            await asyncio.wrap_future(self._thread.submit(work))

    async def drained(self) -> None:
        """Wait for the commit that is under way, and for what was queued behind it."""
        for _ in range(2):
            if self._committing or self._waiting.persist:
                self._committed.clear()
                await self._committed.wait()

    def close(self) -> None:
        """Let a commit that has begun finish."""
        self._thread.shutdown()
        with disk_errors(self._home):
            self._disk.close()

    def _release(self, step: Step) -> None:
        for peers, message in step.send:
            self._send(peers, message)
