"""A task's processes, as their owner sees them: start them, ask them all, and end them."""

import os
import pickle
import secrets
import select
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from threading import Lock
from typing import NamedTuple

import msgspec

from dflc_node.tasks.own import TaskError
from dflc_node.tasks.process import keeper
from dflc_node.tasks.process.channel import receive, send
from dflc_node.tasks.process.messages import Reply, Request
from dflc_node.tasks.task import Site

LOOPBACK = "127.0.0.1"
_LOOK_MS = 250  # between calls of a `Watch`
_PARTING = keeper.FINISH_SECONDS + keeper.TERM_SECONDS + 2
_REPLY = msgspec.msgpack.Decoder(Reply)
_ENVIRONMENT = {
    "PYTHONUNBUFFERED": "1",  # what a task has printed must not be lost if it is killed
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    # So that `init_process_group` works in a lone process too. The launcher sets its own.
    "RANK": "0",
    "WORLD_SIZE": "1",
    "MASTER_ADDR": LOOPBACK,
    "MASTER_PORT": "0",
}
# Or glibc would hand a step's gradients back to the kernel, and fault them in again for the next
# step. On the main thread that costs the fusion task 4% of its time.
_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20)}

Watch = Callable[[], None]
"""Called now and then while a reply is awaited. It raises to give up."""


class TaskLostError(TaskError):
    """The task's process has died, or is taken to be hung."""


class Answer(NamedTuple):
    value: object
    files: list[int]


class Usage(NamedTuple):
    cpu: float = 0.0  # seconds
    resident: int = 0  # bytes


def worker_command(address: str, rank: str) -> list[str]:
    return [sys.executable, "-P", "-m", f"{__package__}.worker", address, rank]


def tell(channel: socket.socket, request: Request, files: Sequence[int] = ()) -> None:
    send(channel, pickle.dumps(request), files)


def hear(channel: socket.socket) -> Answer:
    message, files = receive(channel)
    reply = _REPLY.decode(message)
    if reply.failure:
        raise TaskError(*reply.failure)
    return Answer(reply.value, files)


class ProcessGroup:
    """One thread asks. Any thread may call `close`, which makes a waiting `ask` raise."""

    def __init__(self, site: Site) -> None:
        # The launcher passes no open files on, so each rank connects to a socket of its own. An
        # abstract address leaves no file behind.
        address, self._processes = f"dflc-{secrets.token_hex(16)}", site.processes
        self._listeners = [socket.socket(socket.AF_UNIX) for _ in range(site.processes)]
        for rank, listener in enumerate(self._listeners):
            listener.bind(f"\0{address}/{rank}")
            listener.listen()
        command = worker_command(address, "0")
        if site.processes > 1:
            command = [sys.executable, "-P", "-m", f"{__package__}.launcher", address]
            command += [str(site.processes), site.device, str(site.seat)]
        self._channels: dict[int, socket.socket] = {}
        self._idle = False
        self._stopping = Lock()
        self._lifeline, theirs = socket.socketpair()
        self._lifeline.settimeout(_PARTING)
        with theirs:
            theirs.setblocking(True)
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", keeper.__file__, *command],
                stdin=theirs.fileno(),
                env={**_MALLOC, **os.environ, **_ENVIRONMENT},
                process_group=0,  # so that Ctrl-C reaches the owner alone
            )

    def ask(
        self, request: Request, files: Sequence[int] = (), watch: Watch = lambda: None
    ) -> list[Answer]:
        """Each rank's answer. The first failure is raised at once, as the rest may never answer."""
        self._idle = False
        self._connect(watch)
        for rank, channel in self._channels.items():
            try:
                tell(channel, request, files)
            except OSError:
                raise self.loss(rank) from None
        answers: dict[int, Answer] = {}
        for rank in self._ready(dict(self._channels), answers, watch):
            self._idle = len(answers) + 1 == self._processes
            try:
                answers[rank] = hear(self._channels[rank])
            except OSError:
                raise self.loss(rank) from None
        return [answers[rank] for rank in sorted(answers)]

    @property
    def has_ended(self) -> bool:
        """Whether a process has died while it had nothing to do."""
        return bool(_poll([self._lifeline, *self._channels.values()], 0))

    def loss(self, rank: int | None = None) -> TaskLostError:
        """The error that says how the process ended, as the keeper reports it."""
        self._idle, code = False, None
        with suppress(OSError, ValueError):
            code = int(self._lifeline.recv(16))
        if code and code > 128 and self._processes > 1:  # the launcher's way to name a signal
            code = 128 - code
        who = "the task's process" if rank is None or self._processes == 1 else f"rank {rank}"
        return TaskLostError(f"{who} {_ending(code)}")

    def usage(self) -> Usage:
        """Of the processes that are alive, with the CPU time of those that they have reaped."""
        found = keeper.descendants(self._keeper.pid).values()
        ticks = sum(int(ticks) for fields in found for ticks in fields[11:15])
        pages = sum(int(fields[21]) for fields in found)
        return Usage(ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE"))

    def close(self) -> None:
        """Return once no process is left. An idle task gets the time to run its exit handlers."""
        with self._stopping:
            if self._lifeline.fileno() < 0:
                return
            with suppress(OSError):
                if self._idle:
                    self._lifeline.send(keeper.LET_FINISH)
                    for channel in self._channels.values():
                        channel.shutdown(socket.SHUT_RDWR)
            with suppress(OSError):
                self._lifeline.shutdown(socket.SHUT_WR)
                while self._lifeline.recv(16):  # until the keeper exits
                    pass
            with suppress(OSError):  # in case it was killed before it could clear up
                os.killpg(self._keeper.pid, signal.SIGKILL)
            self._keeper.wait()
            for each in (self._lifeline, *self._listeners, *self._channels.values()):
                each.close()

    def _connect(self, watch: Watch) -> None:
        for rank in self._ready(dict(enumerate(self._listeners)), self._channels, watch):
            channel, _ = self._listeners[rank].accept()
            peer = channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            if struct.unpack("iII", peer)[1] == os.geteuid():  # any user can reach the address
                channel.setblocking(True)
                self._channels[rank] = channel
            else:
                channel.close()

    def _ready(
        self, sockets: dict[int, socket.socket], done: Container[int], watch: Watch
    ) -> Iterator[int]:
        """The ranks whose sockets can be read, until all are done."""
        while waiting := {each: rank for rank, each in sockets.items() if rank not in done}:
            if not (ready := _poll([*waiting, self._lifeline], _LOOK_MS)):
                watch()
            elif ready[0] is self._lifeline:
                raise self.loss()
            else:
                yield waiting[ready[0]]


def _poll(sockets: Sequence[socket.socket], milliseconds: int) -> list[socket.socket]:
    """Those that can be read, the broken ones first: a rank's death makes the others raise."""
    if closed := [each for each in sockets if each.fileno() < 0]:
        return closed
    poller, by_number = select.poll(), {each.fileno(): each for each in sockets}
    for number in by_number:
        poller.register(number, select.POLLIN)
    events = sorted(poller.poll(milliseconds), key=lambda event: not event[1] & select.POLLHUP)
    return [by_number[number] for number, _ in events]


def _ending(code: int | None) -> str:
    if code is None:
        return "ended"
    if code >= 0:
        return f"exited with status {code}"
    name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
    return f"was killed by {name}" + ", perhaps for lack of memory" * (-code == signal.SIGKILL)
