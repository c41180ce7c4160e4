"""One run of a folder's homes, each as a process: when it is over, and whether it succeeded."""

import math
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from threading import RLock
from time import monotonic, sleep, time
from typing import NamedTuple, Self

from dflc_node.byzantine import catalogue
from dflc_node.cluster.node_process import LOG, NodeProcess
from dflc_node.cluster.records import Record, fullest
from dflc_node.errors import DamageError, DflcError, UsageError
from dflc_node.home.home import Home
from dflc_node.node.host import cores
from dflc_node.node.supervision import STOP_SECONDS
from dflc_node.wire.quorums import node_names

POLL_SECONDS = 0.05
PARTING_SECONDS = 2  # that attackers get to finish, after the honest nodes
LAG_SECONDS = 30  # that a final round is held back for, until every honest node has recorded it
STRANDED_SECONDS = 20  # that nodes without a quorum get to use what they have already received


class Alarm(NamedTuple):
    """A node's warning, or an error with its traceback."""

    node: int
    text: str

    def __str__(self) -> str:
        return f"node{self.node} says: {self.text}"


class Agreement(NamedTuple):
    """A final round, on which the honest nodes that have recorded it agree."""

    record: Record
    nodes: int  # how many hold it


News = Alarm | Agreement


def final_round(home: Home) -> int:
    """By its ledger, or 0 if that cannot be read. Running the node mends it, or says why not."""
    with suppress(DamageError):
        return home.ledger().final
    return 0


class Supervisor:
    """A context manager, which starts the nodes. No process outlives it."""

    def __init__(
        self,
        homes: Sequence[Home],
        rounds: int | None,
        byzantine: Mapping[int, Sequence[str]],
        assignments: Sequence[str],
    ) -> None:
        for index in byzantine.keys() - {home.index for home in homes}:
            folder = homes[0].path.parent
            raise UsageError(f"--byzantine names node {index}, and {folder} has no such home")
        for home in homes:
            names = [catalogue.parse(flag).name for flag in byzantine.get(home.index, ())]
            catalogue.check_task(names, home.settings(assignments).task)
        self._homes, self._byzantine = homes, byzantine
        self._quorums = homes[0].genesis.membership.quorums
        self._arguments = [f"--set={assignment}" for assignment in assignments]
        self._arguments += [f"--rounds={rounds}"] if rounds else []
        self._arguments += [f"--crowding={max(len(homes) / cores(), 1)}"]
        self.rounds = rounds
        self.round = 0  # the last that has been handed out, or that an earlier run reached
        self.nodes: list[NodeProcess] = []
        self.running = False
        self._lock = RLock()  # `stop` may be called from any thread
        self._alarms: list[Alarm] = []
        self._heard: set[str] = set()
        self._parting_until: float | None = None
        self._stranded_at: float | None = None  # unless a node records a round before then
        self._stranded: list[NodeProcess] = []

    def __enter__(self) -> Self:
        self.round = max(max(home.known_final(), final_round(home)) for home in self._homes)
        with self._lock, ExitStack() as cleanup:
            self.running = True
            cleanup.callback(self.stop)
            for home in self._homes:
                flags = self._byzantine.get(home.index, ())
                self.nodes.append(NodeProcess(home, flags, self._arguments, self.round))
            cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def honest(self) -> list[NodeProcess]:
        return [node for node in self.nodes if not node.flags] or self.nodes

    @property
    def finished(self) -> bool:
        """Whether every honest node has said that it holds the last round."""
        return all(node.finished for node in self.honest)

    def follow(self) -> Iterator[list[News]]:
        """Yield what is new, if only an empty list, many times a second until the nodes stop.

        It then raises if the run failed.
        """
        while self.running:
            with self._lock:
                if self.running:
                    self._poll()
                    if self._is_over():
                        self.stop()
                news = self._news()
            yield news
            sleep(POLL_SECONDS * self.running)
        yield self._news()
        self._check()

    def stop(self) -> None:
        with self._lock:
            if not self.running:
                return
            try:
                for node in self.nodes:
                    node.terminate()
                deadline = monotonic() + STOP_SECONDS
                for node in self.nodes:
                    with suppress(subprocess.TimeoutExpired):
                        node.process.wait(max(deadline - monotonic(), 0))
            finally:  # also after a second Ctrl-C
                for node in self.nodes:
                    node.kill()
                self.running = False
                self._poll()
                for node in self.nodes:
                    node.close()

    def _poll(self) -> None:
        honest = self.honest
        for node in self.nodes:
            last = node.last
            for report in node.poll():
                shown = report.event == "traceback" or (
                    report.event == "warning" and node in honest
                )
                anywhere = report.text.replace(str(node.home.path), "")
                if shown and anywhere not in self._heard:
                    self._heard.add(anywhere)
                    self._alarms.append(Alarm(node.index, report.text))
            if node.last is not last:
                self._stranded_at = None
            if node not in honest:
                node.records.clear()

    def _news(self) -> list[News]:
        news: list[News] = [*self._alarms]
        self._alarms.clear()
        honest = self.honest
        while held := {n.index: r for n in honest if (r := n.records.get(self.round + 1))}:
            record = fullest(held.values())
            lagging = any(node.status is None and node.index not in held for node in honest)
            if lagging and not (record.time and time() > record.time + LAG_SECONDS):
                break
            if len({other.state for other in held.values()}) > 1:
                raise DflcError(
                    f"{node_names(held)} do not all hold the same state in round {self.round + 1}; "
                    "more nodes misbehave than the cluster tolerates"
                )
            self.round += 1
            for node in honest:
                node.after = self.round
                node.records.pop(self.round, None)
            news.append(Agreement(record, len(held)))
        return news

    def _is_over(self) -> bool:
        if self._fatal():
            return True
        running = [node for node in self.honest if node.status is None]
        if working := [node for node in running if not node.finished]:
            self._stranded = self._find_stranded(working)
            return bool(self._stranded)
        # The honest nodes would linger for a liar that never says that it has finished.
        if len(self.nodes) == self._quorums.nodes:
            ended = all(node.status is not None for node in self.nodes)
            self._parting_until = self._parting_until or monotonic() + PARTING_SECONDS
            return ended or monotonic() > self._parting_until
        return not running

    def _fatal(self) -> list[NodeProcess]:
        """The nodes whose failure ends the run at once. Other failures are raised at its end."""
        failed = [node for node in self.nodes if node.failed]
        if unstarted := [node for node in failed if not node.started and (node.status or 0) > 0]:
            return unstarted
        failed = [node for node in failed if not node.finished]
        if len(failed) > self._quorums.faulty:
            return failed
        # With attackers counted in, there may be too few left, and nothing would show it.
        faulty = sum(node in failed or bool(node.flags) for node in self.nodes)
        return [node for node in failed if not node.flags] if faulty > self._quorums.faulty else []

    def _find_stranded(self, working: list[NodeProcess]) -> list[NodeProcess]:
        """Those that cannot reach the last round, since too few of their peers are left."""
        round = self.round + 1
        gone = sum(node.status is not None or node.is_silent_in(round) for node in self.nodes)
        serving = any(node.finished and node.status is None for node in self.honest)
        if gone <= self._quorums.faulty or serving:
            self._stranded_at = None
            return []
        self._stranded_at = self._stranded_at or monotonic() + STRANDED_SECONDS
        if monotonic() < self._stranded_at:
            return []
        self._stranded_at = None
        # One that holds the last round may be evaluating it, for as long as that takes.
        return [node for node in working if final_round(node.home) < (self.rounds or math.inf)]

    def _check(self) -> None:
        for node in (*self._fatal(), *(node for node in self.honest if node.failed)):
            raise node.failure()
        for node in self.honest:
            if self.rounds and node.status == 0 and not node.finished and not node.told_to_stop:
                raise node.failure()
        if self._stranded:
            raise DflcError(
                f"{node_names(node.index for node in self._stranded)} cannot go on, since more "
                f"than {self._quorums.faulty} of the nodes have exited or are silent; "
                f"see {self._stranded[0].home.path / LOG}, and run the cluster again"
            )
