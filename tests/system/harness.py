"""Real `dflc` processes on loopback, started one by one as an operator would."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException

import psutil
from prometheus_client.parser import text_string_to_metric_families

from dflc_node import Cluster
from dflc_node.cluster.ports import free_ports
from tests.system.forking import Forked

DFLC = [sys.executable, "-m", "dflc_node"]
ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"} | dict(os.environ)
AGREED = ("round", "state", "model", "subset", "weights", "trust", "excluded", "reasons")


def dflc(*arguments, **options):
    options.setdefault("env", ENVIRONMENT)
    return subprocess.run([*DFLC, *map(str, arguments)], capture_output=True, text=True, **options)


def one_line(result, status):
    """The message of a command that must fail with one line."""
    assert result.returncode == status, result.stderr
    (line,) = (line for line in result.stderr.splitlines() if " INFO " not in line)
    return line


def ask(host, port, path, body=None):
    """The status and text of the answer; 0 while the server does not give one."""
    with closing(HTTPConnection(host, port, 60, (host, 0))) as connection:
        try:
            connection.request("GET" if body is None else "POST", path, body)
            answer = connection.getresponse()
            return answer.status, answer.read().decode()
        except (OSError, HTTPException):
            return 0, ""


class Nodes:
    def __init__(self, folder, count, *settings, task="synthetic", hosts=None, source=None):
        self.folder, self.count = folder, count
        self.port = free_ports(2 * count)
        self.processes, self.forked = {}, False
        if task == "synthetic" and not source:
            settings = ("task.megabytes=0.05", *settings)
        if task:
            Cluster.create(
                folder,
                nodes=count,
                task=task,
                settings=settings,
                hosts=hosts,
                base_port=self.port,
                source=source,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill(*self.processes)

    def home(self, index):
        return self.folder / f"node{index}"

    def start(self, indices=None, *arguments, prefix=(), **options):
        for index in range(self.count) if indices is None else indices:
            command = ["run", str(self.home(index)), *map(str, arguments)]
            with (self.folder / f"node{index}.log").open("ab") as log:
                if self.forked and not (prefix or options):
                    self.processes[index] = Forked(command, log.name)
                else:
                    self.processes[index] = subprocess.Popen(
                        [*prefix, *DFLC, *command],
                        stdout=log,
                        stderr=log,
                        env=ENVIRONMENT,
                        **options,
                    )

    def signal(self, number, *indices):
        for index in indices:
            self.processes[index].send_signal(number)

    def kill(self, *indices):
        self.signal(signal.SIGKILL, *indices)
        for index in indices:
            self.processes[index].wait()

    def statuses(self, indices=None):
        """Wait for these to exit."""
        processes = [self.processes[i] for i in (self.processes if indices is None else indices)]
        self.wait(lambda: all(process.poll() is not None for process in processes), "the exits")
        return [process.returncode for process in processes]

    def wait(self, condition, what, patience=120):
        deadline = time.monotonic() + patience
        while not condition():
            dead = (i for i, process in self.processes.items() if process.poll() == 1)
            if time.monotonic() > deadline or any("Traceback" in self.log(i) for i in dead):
                logs = (f"node{i}:\n{self.log(i)[-800:]}" for i in list(self.processes)[:7])
                raise AssertionError(f"gave up on {what}\n" + "\n".join(logs))
            time.sleep(0.02)

    def reach(self, round, indices=None, patience=120):
        indices = range(self.count) if indices is None else indices
        self.wait(lambda: min(map(self.round, indices)) >= round, f"round {round}", patience)

    def rejoin(self, index, witness=0):
        """Wait until a new round has this node's update, and return that round."""
        after = self.round(witness)

        def rounds():
            return [line["round"] for line in self.lines(witness)[after:] if line["weights"][index]]

        self.wait(rounds, f"node{index} to be in a subset")
        return rounds()[0]

    def _read(self, index):
        with suppress(FileNotFoundError):
            return (self.home(index) / "rounds.jsonl").read_bytes()
        return b""

    def round(self, index):
        return self._read(index).count(b"\n")

    def lines(self, index):
        return [json.loads(line) for line in self._read(index).split(b"\n")[:-1]]

    def log(self, index):
        return (self.folder / f"node{index}.log").read_text()

    def alarms(self, index):
        return [line for line in self.log(index).splitlines() if " INFO " not in line]

    def ask(self, index, path, body=None, host="127.0.0.1"):
        return ask(host, self.port + 2 * index + 1, path, body)

    def scrape(self, index):
        return list(text_string_to_metric_families(self.ask(index, "/metrics")[1]))

    def metric(self, index, name, /, **labels):
        """The sum of the samples that have these labels."""
        samples = (sample for family in self.scrape(index) for sample in family.samples)
        wanted = {(key, str(value)) for key, value in labels.items()}
        return sum(s.value for s in samples if s.name == name and wanted <= s.labels.items())

    def history(self, indices=None):
        """The rounds that all of these have, once it is checked that they are one history."""
        histories = [self.lines(i) for i in (range(self.count) if indices is None else indices)]
        for lines in histories:
            assert [line["round"] for line in lines] == list(range(1, len(lines) + 1))
        agreed = [[{key: line[key] for key in AGREED} for line in lines] for lines in histories]
        longest = max(agreed, key=len)
        assert all(lines == longest[: len(lines)] for lines in agreed)
        return min(agreed, key=len)


def until(condition, patience=120):
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def gone(process):
    """Whether a psutil process has ended."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
