"""One node as its supervisor sees it: a process, its reports and its records."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from dflc_node.byzantine import catalogue
from dflc_node.cluster.records import Record, Tail
from dflc_node.errors import DflcError, UsageError
from dflc_node.home.home import ROUNDS, Home
from dflc_node.node.supervision import MAX_PACKET, Report

LOG = "node.log"
_STOPPED = (128 + signal.SIGTERM, -signal.SIGTERM, -signal.SIGKILL)

Child = subprocess.Popen[bytes]


def start_python(arguments: Sequence[str], channel: socket.socket, log: int | None) -> Child:
    """Start this Python, with the channel as its standard input."""
    # Its own session, so that Ctrl-C reaches the parent alone. Many of these share the cores, so
    # BLAS must not start a spinning thread for each core in each of them.
    return subprocess.Popen(
        [sys.executable, "-P", *arguments],
        stdin=channel.fileno(),
        stdout=log,
        stderr=log,
        start_new_session=True,
        env={"OPENBLAS_NUM_THREADS": "1"} | dict(os.environ),
    )


class NodeProcess:
    """Its attributes are as of the last `poll`."""

    def __init__(
        self, home: Home, flags: Sequence[str], arguments: Sequence[str], after: int
    ) -> None:
        """Start the node. Records up to round `after` are from earlier runs."""
        self.home, self.index, self.flags = home, home.index, flags
        self.started = False  # it has its ports and its task
        self.finished = False  # it holds the last round
        self.status: int | None = None  # once it has exited
        self.last: Record | None = None
        self.records: dict[int, Record] = {}  # by round, until the supervisor takes them
        self.after = after  # the last round that the supervisor has no more use for
        self._cause = self._traceback = ""
        self.told_to_stop = False
        self._tail = Tail(home.path / ROUNDS)
        command = ["-m", "dflc_node", "run", "--supervised", *arguments]
        command += [*(f"--byzantine={flag}" for flag in flags), "--", str(home.path)]
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._channel.setblocking(False)
        with theirs, (home.path / LOG).open("ab") as log:
            self.process = start_python(command, theirs, log.fileno())

    def poll(self) -> list[Report]:
        """Catch up with the node, and return its new reports."""
        self.status = self.process.poll()  # first, so that all it said before it exited is read
        reports: list[Report] = []
        with suppress(OSError):
            while packet := self._channel.recv(MAX_PACKET):
                with suppress(ValueError):  # a task wrote to its standard input
                    reports.append(msgspec.json.decode(packet, type=Report))
        for report in reports:
            self.started |= report.event == "started"
            self.finished |= report.event == "finished"
            if report.event == "failed":
                self._cause = self._cause or report.text
            elif report.event == "traceback":
                self._traceback = report.text
        for record in self._tail.read() if self.started else ():
            self.last = record
            if record.round > self.after:
                self.records[record.round] = record
        return reports

    @property
    def failed(self) -> bool:
        return bool(self.status) and not (self.told_to_stop and self.status in _STOPPED)

    def is_silent_in(self, round: int) -> bool:
        flags = map(catalogue.parse, self.flags)
        return any(flag.name == "silent" and flag.start <= round for flag in flags)

    def failure(self) -> DflcError:
        """Why it ended. The last traceback that it reported is a note on the error."""
        status = self.status or 0
        if self._cause:
            error = (UsageError if status == 2 else DflcError)(f"node{self.index}: {self._cause}")
        else:
            how = "was stopped by a signal" if status < 0 or status > 128 else "ended early"
            error = DflcError(f"node{self.index} {how}; see {self.home.path / LOG}")
        if self._traceback:
            error.add_note(self._traceback)
        return error

    def terminate(self) -> None:
        if self.process.poll() is None:
            self.told_to_stop = True
            self.process.terminate()

    def kill(self) -> None:
        """With whatever it has started."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def close(self) -> None:
        self._channel.close()
        self._tail.close()
