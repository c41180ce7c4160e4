"""Every home in a folder, each run as a process of its own."""

import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from time import monotonic
from typing import Any, Self

from dflc_node.errors import DflcError, UsageError
from dflc_node.home.home import ROUNDS, SETTINGS, Home
from dflc_node.node.host import cores

LOG = "node.log"
_STOP_SECONDS, _PARTING_SECONDS = 10, 2
_ALARM = re.compile(r"^\S+ \S+ (?:WARNING|ERROR) (.*)")
_TRACEBACK = re.compile(r"^Traceback .*\n(?: .*\n)+.*", re.MULTILINE)


class _Tail:
    """The whole lines that a file has gained."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self._path, self._offset = path, offset

    def read(self) -> Iterator[str]:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if line.endswith(b"\n"):
                    self._offset += len(line)
                    yield line.decode(errors="replace").rstrip()


class NodeProcess:
    def __init__(self, home: Home, flags: Sequence[str], arguments: Sequence[str]) -> None:
        self.index, self.path, self.flags = home.index, home.path, flags
        command = [sys.executable, "-P", "-m", "dflc_node", "run", "--supervised", *arguments]
        command += [*(f"--byzantine={flag}" for flag in flags), "--", str(home.path)]
        self._channel, theirs = socket.socketpair()
        self._channel.setblocking(False)
        with theirs, (home.path / LOG).open("ab") as log:
            self._log = _Tail(home.path / LOG, log.tell())
            # Its own session, so that Ctrl-C reaches the supervisor alone. Many nodes share these
            # cores, so BLAS must not start a spinning thread for each core in each of them.
            self.process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                start_new_session=True,
                env={"OPENBLAS_NUM_THREADS": "1"} | dict(os.environ),
            )
        self._rounds = _Tail(home.path / ROUNDS)
        self.last: dict[str, Any] = {}  # its newest line of rounds.jsonl
        self.last_words = ""
        self._alarms: list[str] = []
        self._tracebacks: list[str] = []
        self._said = b""

    def has(self, event: str) -> bool:
        """ "started": it has its ports and its task. "finished": it holds the last round."""
        with suppress(OSError):
            self._said += self._channel.recv(4096)
        return {"event": event} in map(json.loads, self._said.splitlines())

    @property
    def started(self) -> bool:
        return self.has("started")

    def close(self) -> None:
        self.process.wait()
        self.has("finished")
        self._channel.close()

    def new_rounds(self) -> Iterator[dict[str, Any]]:
        for line in self._rounds.read() if self.started else ():
            self.last = json.loads(line)
            yield self.last

    def new_alarms(self) -> list[str]:
        self.read_log()
        alarms, self._alarms = self._alarms, []
        return alarms

    def new_tracebacks(self) -> list[str]:
        tracebacks, self._tracebacks = self._tracebacks, []
        return tracebacks

    def read_log(self) -> None:
        lines = "\n".join(map(_as_text, self._log.read())).splitlines()
        for line in lines:
            self.last_words = line.removeprefix("dflc: ").removeprefix("- - CRITICAL ")
            if alarm := _ALARM.match(line):
                self._alarms.append(alarm[1])
        self._tracebacks += _TRACEBACK.findall("\n".join(lines))


class Cluster:
    """A context manager: no process outlives it."""

    def __init__(
        self,
        folder: Path,
        rounds: int | None,
        byzantine: Mapping[int, Sequence[str]],
        assignments: Sequence[str] = (),
    ) -> None:
        self.homes = _homes_in(folder)
        self.genesis = self.homes[0].genesis
        for index in byzantine.keys() - {home.index for home in self.homes}:
            raise UsageError(f"--byzantine names node {index}, and {folder} has no such home")
        for home in self.homes:
            home.settings(assignments)
        self._byzantine = byzantine
        self._arguments = [f"--set={assignment}" for assignment in assignments]
        self._arguments += [f"--rounds={rounds}"] if rounds else []
        self._arguments += [f"--crowding={max(len(self.homes) / cores(), 1)}"]
        self.rounds = rounds
        self._done_at = monotonic()  # when the honest nodes were last short of their rounds
        self.nodes: list[NodeProcess] = []

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.callback(self.stop)
            for home in self.homes:
                flags = self._byzantine.get(home.index, ())
                self.nodes.append(NodeProcess(home, flags, self._arguments))
            cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def honest(self) -> list[NodeProcess]:
        return [node for node in self.nodes if not node.flags] or self.nodes

    def finished(self) -> bool:
        """Whether the honest nodes are done. It raises if they cannot be."""
        ended = [node for node in self.nodes if node.process.poll() is not None]
        failed = [node for node in ended if node.process.returncode]
        for node in failed:
            node.read_log()
            if not node.started and node.process.returncode > 0:
                raise self.failure(node)
        if len(failed) > self.genesis.membership.quorums.faulty:
            raise self.failure(failed[0])
        if not self.rounds or not all(node.has("finished") for node in self.honest):
            self._done_at = monotonic()
        # The honest nodes would linger for a liar that never says that it has finished.
        elif len(self.homes) == self.genesis.membership.quorums.nodes:
            return len(ended) == len(self.nodes) or monotonic() > self._done_at + _PARTING_SECONDS
        return set(self.honest) <= set(ended)

    @staticmethod
    def failure(node: NodeProcess) -> DflcError:
        node.read_log()
        status = node.process.returncode
        if status in (1, 2):
            error = UsageError if status == 2 else DflcError
            return error(f"node{node.index}: {node.last_words}")
        return DflcError(f"node{node.index} was stopped by a signal; see {node.path / LOG}")

    def stop(self) -> None:
        for node in self.nodes:
            node.process.terminate()
        deadline = monotonic() + _STOP_SECONDS
        for node in self.nodes:
            with suppress(subprocess.TimeoutExpired):
                node.process.wait(max(deadline - monotonic(), 0))
            if node.process.poll() is None:
                os.killpg(node.process.pid, signal.SIGKILL)
            node.close()


def _as_text(line: str) -> str:
    """A line of a log in JSON, as it would be in text."""
    with suppress(ValueError, KeyError, TypeError):
        record = json.loads(line)
        return f"- - {record['level'].upper()} {record['message']}"
    return line


def free_ports(count: int) -> int:
    """The first of `count` free loopback ports in a row, below those that the kernel hands out."""
    for base in random.SystemRandom().sample(range(10_000, 30_000), 100):
        with suppress(OSError), ExitStack() as probes:
            for port in range(base, base + count):
                probes.enter_context(socket.create_server(("127.0.0.1", port)))
            return base
    raise DflcError(f"found no {count} free ports in a row; stop what holds so many")


def _homes_in(folder: Path) -> list[Home]:
    if (folder / SETTINGS).is_file():
        raise UsageError(f"{folder} is one home; use `dflc run`, or name the folder that holds it")
    paths = [path for path in folder.glob("node*") if re.fullmatch(r"node\d+", path.name)]
    if not paths:
        problem = "holds no homes" if folder.exists() else "does not exist"
        raise UsageError(f"{folder} {problem}; make a cluster with `dflc init {folder} --nodes 4`")
    homes = sorted(map(Home, paths), key=lambda home: home.index)
    for home in homes:
        if home.genesis.digest != homes[0].genesis.digest:
            raise UsageError(
                f"{home.path} has another genesis than {homes[0].path}; "
                "use homes from one `dflc init`"
            )
    return homes
