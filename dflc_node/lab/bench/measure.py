"""Timing real processes on the synthetic task, from one final round to the next."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from http.client import HTTPConnection
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from dflc_node.cluster.api import Cluster
from dflc_node.cluster.node_process import NodeProcess
from dflc_node.cluster.records import Record
from dflc_node.cluster.supervisor import Agreement, News
from dflc_node.errors import DflcError
from dflc_node.ledger.payload import Payloads
from dflc_node.tasks.process.keeper import descendants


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
    settings = [f"task.megabytes={megabytes}", "grace.join=600", *settings]
    with TemporaryDirectory(prefix="dflc-bench-", dir=folder) as name:
        cluster = Cluster.create(name, nodes=nodes, task="synthetic", settings=settings)
        with cluster.supervisor(byzantine=byzantine) as supervisor:
            honest, news = supervisor.honest, supervisor.follow()
            first = _reach(news, warm_up)
            before = [_counters(node) for node in honest]
            last = _reach(news, first + rounds)
            after = [_counters(node) for node in honest]
            memory = max(peak_memory(node.process.pid) for node in honest)
        genesis, records = cluster.genesis, cluster.history(honest[0].index)[first - 1 : last]
    timed = [record for record in records if record.time]
    rates = Counter[str]()
    for start, end in zip(before, after, strict=True):
        done = max(end["dflc_round"] - start["dflc_round"], 1) * len(honest)
        rates.update({name: (end[name] - start[name]) / done for name in end})
    return Measured(
        nodes=nodes,
        model=genesis.layout.nbytes,
        payload=Payloads(genesis).codec.nbytes,
        seconds=_seconds_a_round(timed),
        included=fmean(node.index in record.subset for record in timed[1:] for node in honest),
        phases={phase: fmean(t.seconds[phase] for t in timed[1:]) for phase in timed[0].seconds},
        cpu={name.split()[1]: rates[name] for name in rates if name.startswith("dflc_cpu_")},
        sent=rates["dflc_sent_bytes_total"],
        written=rates["dflc_written_bytes_total"],
        memory=memory,
    )


def _reach(news: Iterator[list[News]], round: int) -> int:
    """Wait for that round or a later one, and return the newest."""
    for items in news:
        rounds = [item.record.round for item in items if isinstance(item, Agreement)]
        if rounds and rounds[-1] >= round:
            return rounds[-1]
    raise DflcError("the nodes were stopped before the measurement was over")


def _seconds_a_round(timed: Sequence[Record]) -> float:
    ends = [(record.time, record.round) for record in timed if record.time]
    if len(ends) < 2:
        raise DflcError("the node that is timed fell behind and caught up; give more --rounds")
    (start, first), (end, last) = ends[0], ends[-1]
    return (end - start) / (last - first)


def _counters(node: NodeProcess) -> dict[str, float]:
    connection = HTTPConnection("127.0.0.1", node.home.settings().http.port)
    connection.request("GET", "/metrics")
    text = connection.getresponse().read().decode()
    connection.close()
    wanted = ("dflc_round ", "dflc_cpu_", "dflc_sent_", "dflc_written_")
    kept = "".join(line for line in text.splitlines(keepends=True) if line.startswith(wanted))
    samples = (s for family in text_string_to_metric_families(kept) for s in family.samples)
    return {" ".join([s.name, *s.labels.values()]): s.value for s in samples}


def peak_memory(node: int) -> int:
    """Bytes, of the node with this process id and of its task's processes."""
    pids = [node, *descendants(node)]
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in pids]
    return sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) * 1024
