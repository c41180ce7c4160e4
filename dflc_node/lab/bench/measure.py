"""Timing real processes on the synthetic task, from one final round to the next."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from http.client import HTTPConnection
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from dflc_node.cluster.supervisor import Cluster, NodeProcess, free_ports
from dflc_node.ledger.payload import Payloads
from dflc_node.membership.bootstrap import Plan, addresses_for, found

_POLL = 0.1  # seconds


class Measured(NamedTuple):
    """From `phases` on, these are for one honest node."""

    nodes: int
    model: int  # bytes
    payload: int
    seconds: float  # a round
    included: float  # the share of honest updates that were in the subsets
    phases: dict[str, float]  # seconds a round
    cpu: dict[str, float]  # seconds a round, by phase
    sent: float  # bytes a round
    written: float
    memory: float  # the highest peak, in bytes


def measure(
    nodes: int,
    megabytes: float | str,
    settings: Sequence[str] = (),
    *,
    rounds: int = 10,
    warm_up: int = 3,
    folder: Path | None = None,
    byzantine: Mapping[int, Sequence[str]] = {},
) -> Measured:
    """The homes go in a temporary folder within `folder`."""
    plan = Plan.of("synthetic", [f"task.megabytes={megabytes}", "grace.join=600", *settings], None)
    port = free_ports(2 * nodes)
    with TemporaryDirectory(prefix="dflc-bench-", dir=folder) as name:
        genesis = found(Path(name), plan, addresses_for(nodes, None, port))
        with Cluster(Path(name), None, byzantine) as cluster:
            honest, lines = cluster.honest, list[dict[str, Any]]()
            _follow(cluster, lines, warm_up)
            before = [_counters(port, node) for node in honest]
            first = len(lines)
            _follow(cluster, lines, first + rounds)
            after = [_counters(port, node) for node in honest]
            memory = max(map(_peak_memory, honest))
    timed = [line for line in lines[first - 1 :] if "time" in line]
    rates = Counter[str]()
    for start, end in zip(before, after, strict=True):
        done = max(end["dflc_round"] - start["dflc_round"], 1) * len(honest)
        rates.update({name: (end[name] - start[name]) / done for name in end})
    return Measured(
        nodes=nodes,
        model=genesis.layout.nbytes,
        payload=Payloads(genesis).codec.nbytes,
        seconds=(timed[-1]["time"] - timed[0]["time"]) / (timed[-1]["round"] - timed[0]["round"]),
        included=fmean(node.index in line["subset"] for line in timed[1:] for node in honest),
        phases={
            phase: fmean(t["seconds"][phase] for t in timed[1:]) for phase in timed[0]["seconds"]
        },
        cpu={name.split()[1]: rates[name] for name in rates if name.startswith("dflc_cpu_")},
        sent=rates["dflc_sent_bytes_total"],
        written=rates["dflc_written_bytes_total"],
        memory=memory,
    )


def _follow(cluster: Cluster, lines: list[dict[str, Any]], round: int) -> None:
    watched = cluster.honest[0]
    while len(lines) < round or not lines[-1].get("time"):
        time.sleep(_POLL)
        cluster.finished()  # raises if nodes have failed
        watched.read_log()
        lines += watched.new_rounds()


def _counters(port: int, node: NodeProcess) -> dict[str, float]:
    connection = HTTPConnection("127.0.0.1", port + 2 * node.index + 1)
    connection.request("GET", "/metrics")
    text = connection.getresponse().read().decode()
    connection.close()
    wanted = ("dflc_round ", "dflc_cpu_", "dflc_sent_", "dflc_written_")
    kept = "".join(line for line in text.splitlines(keepends=True) if line.startswith(wanted))
    samples = (s for family in text_string_to_metric_families(kept) for s in family.samples)
    return {" ".join([s.name, *s.labels.values()]): s.value for s in samples}


def _peak_memory(node: NodeProcess) -> int:
    status = Path(f"/proc/{node.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
