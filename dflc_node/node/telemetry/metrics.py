"""What a node tells Prometheus, and its log of peers' faults."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version
from itertools import product
from platform import python_version
from typing import TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from dflc_node.aggregation.reasons import Reason, label
from dflc_node.ledger.state import State
from dflc_node.node.hooks import Insider
from dflc_node.storage import files
from dflc_node.wire.faults import Fault

log = logging.getLogger(__name__)
T = TypeVar("T")

_SEEN = {
    Fault.MALFORMED: "sent a malformed message",
    Fault.FLOOD: "sends more than an honest node would, and is being slowed down",
    Fault.BAD_SIGNATURE: "sent a false signature",
    Fault.EQUIVOCATION: "signed two different proposals for one round",
    Fault.CONFLICTING_VOTE: "voted twice differently; only its first vote counts",
    Fault.BAD_PAYLOAD: "proposed an invalid update",
    Fault.FALSE_ACCUSATION: "proposed a false proof of equivocation",
    Fault.BAD_FRAGMENT: "sent a false erasure fragment",
    Fault.BAD_COIN: "sent a false coin share",
    Fault.BAD_CHECKPOINT: "served a false checkpoint",
}
_THREADS = {
    "MainThread": "consensus",
    "dflc-work": "consensus",
    "dflc-step": "aggregate",
    "dflc-disk": "store",
}
_PHASE_BUCKETS = (0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)


class Metrics(Collector):
    def __init__(self, node: Insider, final: State, depth: Callable[[], int]) -> None:
        self._node = node
        self._me = node.member.signer.index
        self._depth = depth
        self.final, self.final_at = final, time.monotonic()
        self._moved = defaultdict[str, float](float)
        self._cpu = defaultdict[str, float](float)
        self.task: dict[str, float] = {}
        self.registry = registry = CollectorRegistry()
        self._logged: set[tuple[int, Fault]] = set()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"dflc_{name}", text, labels, registry=registry)

        self._faults = counter("faults", "Protocol violations seen.", "peer", "kind")
        self.training_failures = counter("training_failures", "Rounds in which training failed.")
        self.catch_ups = counter("catch_ups", "Checkpoints fetched from peers.")
        self.counted = {
            "epoch": counter("agreement_epochs", "Agreement epochs beyond the first."),
            "coin": counter("coins", "Threshold coins that this node gave a share of."),
            "repair": counter("repairs", "Chosen payloads that had to be asked for."),
        }
        self.phases = Histogram(
            "dflc_phase_seconds",
            "Time per round in each phase.",
            ["phase"],
            buckets=_PHASE_BUCKETS,
            registry=registry,
        )
        self.fsyncs = Histogram(
            "dflc_fsync_seconds",
            "Time to write a batch of votes, payloads or states, and to sync it.",
            buckets=(0.0003, 0.001, *_PHASE_BUCKETS[:8]),
            registry=registry,
        )
        built = {"version": version("dflc"), "python": python_version(), "node": self._me}
        built["aggregation"] = node.genesis.settings.aggregation
        Gauge("dflc_build_info", "Always 1.", built, registry=registry).labels(**built).set(1)
        self.device = Gauge("dflc_device_info", "Always 1.", ["device"], registry=registry)
        ProcessCollector(namespace="dflc", registry=registry)
        registry.register(self)

    def fault(self, peer: int, fault: Fault, detail: str = "") -> None:
        """Count a fault, and log the first of each kind from each peer."""
        self._faults.labels(peer, fault.value).inc()
        if (peer, fault) not in self._logged:
            self._logged.add((peer, fault))
            log.warning("node%d %s (%s)", peer, _SEEN[fault], detail or fault.value)

    def on_loop(self, phase: str, work: Callable[[], T]) -> T:
        """Do something that is too short to be worth a thread, and book its time to that phase."""
        started = time.thread_time()
        result = work()
        spent = time.thread_time() - started
        self._moved[phase] += spent
        self._moved["consensus"] -= spent
        return result

    def collect(self) -> Iterator[Metric]:
        state, mesh = self.final, self._node.mesh
        replica, quorums = self._node.replica, self._node.genesis.quorums
        nodes, subset = range(len(state.trust)), {node for node, _ in state.subset}
        for name, text, value in (
            ("round", "The last final round.", state.round),
            (
                "model_hash",
                "The first 48 bits of its model's hash.",
                int.from_bytes(state.model[:6]),
            ),
            (
                "round_age_seconds",
                "Since that round, or the start.",
                time.monotonic() - self.final_at,
            ),
            (
                "rounds_behind",
                "Certified rounds that this node has yet to finish or catch up on.",
                max(replica.finality.certified_round - replica.state.round, 0),
            ),
            ("nodes", "N, the members.", quorums.nodes),
            ("quorum", "N - F, the nodes that a round needs.", quorums.quorum),
            ("subset_size", "The proposals in its subset.", len(subset)),
            (
                "agreed_delay_seconds",
                "The time that a proposal is agreed to take.",
                state.delay / 1e3,
            ),
            ("buffer_depth", "Messages and jobs waiting in the buffers.", self._depth()),
        ):
            yield GaugeMetricFamily(f"dflc_{name}", text, value)
        for name, text, values in (
            ("trust", "Each node's trust.", state.trust),
            ("weight", "Each node's weight in the last final round.", state.weights),
            ("included", "1 if it was in that round's subset.", [n in subset for n in nodes]),
            ("excluded", "1 if it is excluded for good.", [n in state.excluded for n in nodes]),
            ("connected", "1 if connected.", [n in mesh.sessions or n == self._me for n in nodes]),
        ):
            yield _labelled(f"dflc_peer_{name}", text, "peer", enumerate(values))
        why = GaugeMetricFamily(
            "dflc_peer_low_weight", "1 for each reason that applies.", labels=["peer", "reason"]
        )
        for node, reason in product(nodes, Reason):
            why.add_metric([str(node), label(reason)], reason in Reason(state.reasons[node]))
        yield why
        yield _labelled("dflc_task_metric", "The last evaluation.", "name", self.task.items())
        for name, text, value in (
            ("sent_bytes", "Bytes sent to peers, before TLS.", mesh.traffic.sent),
            ("received_bytes", "Bytes received from peers, after TLS.", mesh.traffic.received),
            ("strangers", "Connections that showed no member's certificate.", mesh.strangers),
            ("written_bytes", "Bytes written to the home, logs aside.", files.written.count),
        ):
            yield CounterMetricFamily(f"dflc_{name}", text, value)
        cpu = CounterMetricFamily("dflc_cpu_seconds", "CPU time by phase.", labels=["phase"])
        for phase, seconds in _cpu_by_phase().items():
            # The clocks are read one after another, and a counter must never fall.
            self._cpu[phase] = max(self._cpu[phase], seconds + self._moved[phase])
            cpu.add_metric([phase], self._cpu[phase])
        yield cpu


def _cpu_by_phase() -> dict[str, float]:
    """By the names of this package's threads. Those of libraries, such as torch's, are training."""
    found = dict.fromkeys(_THREADS.values(), 0.0)
    for thread in threading.enumerate():
        if (phase := _THREADS.get(thread.name.partition("_")[0])) and thread.ident:
            found[phase] += time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
    return {"train": time.process_time() - sum(found.values()), **found}


def _labelled(name: str, text: str, by: str, rows: Iterable[tuple[object, float]]) -> Metric:
    family = GaugeMetricFamily(name, text, labels=[by])
    for key, value in rows:
        family.add_metric([str(key)], value)
    return family
