"""A process that runs functions for this one, so that a task's code cannot disturb its caller.

Building a task seeds the global random generators, limits torch's threads and imports the user's
modules. Unlike a child of `multiprocessing`, a worker does not run the caller's script again, and
a daemonic process may start one.
"""

import os
import pickle
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Thread
from typing import NamedTuple, Self, TypeVar

import cloudpickle

from dflc_node.cluster.node_process import start_python
from dflc_node.errors import DflcError
from dflc_node.node.supervision import wait_until_orphaned
from dflc_node.tasks.own import summary

R = TypeVar("R")


class WorkerDiedError(DflcError):
    """A worker ended without an answer."""


class Surroundings(NamedTuple):
    """What a worker takes over from the process that asked for the work."""

    folder: str
    path: list[str]

    @classmethod
    def here(cls) -> Self:
        return cls(str(Path.cwd()), [str(Path(folder).absolute()) for folder in sys.path])

    def enter(self) -> None:
        with suppress(OSError):  # another machine may lack it
            os.chdir(self.folder)
        sys.path += [folder for folder in self.path if folder not in sys.path]


class Worker:
    """A context manager. The process ends with it, or with its parent, even after kill -9."""

    def __init__(self, surroundings: Surroundings) -> None:
        ours, theirs = socket.socketpair()
        ours.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        theirs.setblocking(True)
        with theirs:
            self._process = start_python(["-c", f"import {__name__} as w; w.serve()"], theirs, None)
        self._connection = Connection(ours.detach())
        self._connection.send(surroundings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, function: Callable[[], R]) -> R:
        """Return what the function returns in the worker, or raise what it raises."""
        request = cloudpickle.dumps(function)
        try:
            self._connection.send_bytes(request)
            result: R | Exception = self._connection.recv()
        except (EOFError, OSError):
            status = self._process.wait()
            how = "was killed, perhaps for memory" if status < 0 else f"exited with status {status}"
            raise WorkerDiedError(f"a worker {how}") from None
        if isinstance(result, Exception):
            raise result
        return result

    def kill(self) -> None:
        """Any thread may call this. A `call` that is under way then raises."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def close(self) -> None:
        self.kill()
        self._connection.close()


def serve() -> None:
    """The worker's side."""
    channel, connection = socket.socket(fileno=os.dup(0)), Connection(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    Thread(target=_follow, args=(channel, os.getppid()), daemon=True).start()
    with suppress(EOFError, ConnectionError):
        connection.recv().enter()
        while True:
            result = _answer(connection.recv_bytes())
            sys.stdout.flush()
            connection.send(result)


def _answer(request: bytes) -> object:
    try:
        return pickle.loads(request)()
    except (DflcError, OSError) as error:
        return error
    except Exception as error:  # the caller may be unable to unpickle its class
        failure = DflcError(summary(error))
        failure.add_note(traceback.format_exc().rstrip())
        traceback.print_exc()
        return failure


def _follow(channel: socket.socket, parent: int) -> None:
    wait_until_orphaned(channel, parent)
    os.killpg(0, signal.SIGKILL)
