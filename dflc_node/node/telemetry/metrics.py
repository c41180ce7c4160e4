"""What a node tells Prometheus."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from importlib.metadata import version
from itertools import product
from platform import python_version

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from dflc_node.aggregation.reasons import Reason, label
from dflc_node.ledger.state import State
from dflc_node.node.events import (
    Counted,
    Evaluated,
    Events,
    Faulted,
    Synced,
    TaskReady,
    Trained,
    TrainingFailed,
)
from dflc_node.node.rounds.remote import RemoteTask
from dflc_node.node.status import NodeStatus
from dflc_node.node.telemetry.phases import on_phase
from dflc_node.tasks.process.group import Usage

_THREADS = {
    "MainThread": "consensus",
    "dflc-consensus": "consensus",
    "dflc-aggregate": "aggregate",
    "dflc-store": "store",
    "dflc-log": "store",
    "dflc-disk": "store",
}
_PHASE_BUCKETS = (0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)


class Metrics(Collector):
    def __init__(
        self,
        status: Callable[[], NodeStatus],
        aggregation: str,
        events: Events,
        remote: RemoteTask | None,
    ) -> None:
        self._status = status
        self._remote = remote
        self._remote_cpu = 0.0
        self._cpu = defaultdict[str, float](float)
        self._task: dict[str, float] = {}
        self._training: Mapping[str, float] = {}
        self._public: Collection[str] | None = None
        self.registry = registry = CollectorRegistry()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"dflc_{name}", text, labels, registry=registry)

        faults = counter("faults", "Protocol violations seen.", "peer", "kind")
        failures = counter("training_failures", "Rounds in which training failed.")
        counted = {
            "epoch": counter("agreement_epochs", "Agreement epochs beyond the first."),
            "coin": counter("coins", "Threshold coins that this node gave a share of."),
            "repair": counter("repairs", "Chosen payloads that had to be asked for."),
            "catch-up": counter("catch_ups", "Checkpoints fetched from peers."),
        }
        phases = Histogram(
            "dflc_phase_seconds",
            "Time per round in each phase.",
            ["phase"],
            buckets=_PHASE_BUCKETS,
            registry=registry,
        )
        fsyncs = Histogram(
            "dflc_fsync_seconds",
            "Time to write a batch of votes, payloads or states, and to sync it.",
            buckets=(0.0003, 0.001, *_PHASE_BUCKETS[:8]),
            registry=registry,
        )
        built = {"version": version("dflc"), "python": python_version(), "node": status().me}
        built["aggregation"] = aggregation
        Gauge("dflc_build_info", "Always 1.", built, registry=registry).labels(**built).set(1)
        device = Gauge("dflc_device_info", "Always 1.", ["device"], registry=registry)
        self._process = ProcessCollector(namespace="dflc", registry=None)
        registry.register(self)

        events.on(Faulted, lambda event: faults.labels(event.peer, event.fault.value).inc())
        events.on(TrainingFailed, lambda _: failures.inc())
        events.on(Counted, lambda event: counted[event.name].inc())
        events.on(Synced, lambda event: fsyncs.observe(event.seconds))
        events.on(TaskReady, lambda event: device.labels(event.device).set(1))
        events.on(TaskReady, self._on_ready)
        events.on(Evaluated, self._on_evaluated)
        events.on(Trained, self._on_trained)
        on_phase(events, lambda _, phase, seconds: phases.labels(phase).observe(seconds))

    def _on_ready(self, event: TaskReady) -> None:
        self._public = event.public

    def _shown(self, metrics: Mapping[str, float]) -> Iterator[tuple[str, float]]:
        """This port has no login, so what it shows leaves the site."""
        return ((n, v) for n, v in metrics.items() if self._public is None or n in self._public)

    def _on_evaluated(self, event: Evaluated) -> None:
        if event.metrics is not None:
            self._task = event.metrics

    def _on_trained(self, event: Trained) -> None:
        self._training = event.metrics

    def collect(self) -> Iterator[Metric]:
        now = self._status()
        state, connected = now.final, now.connected | {now.me}
        nodes, subset = range(len(state.trust)), {node for node, _ in state.subset}
        guests = dict(state.guests)
        for name, text, value in (
            ("round", "The last final round.", state.round),
            (
                "model_hash",
                "The first 48 bits of its model's hash.",
                int.from_bytes(state.model[:6]),
            ),
            ("round_age_seconds", "Since that round, or the start.", now.final_age),
            ("rounds_behind", "Certified rounds that this node has yet to finish.", now.behind),
            ("idle_rounds", "Final rounds since the model last changed.", now.idle),
            (
                "model_frozen",
                "1 while rounds cannot move the model.",
                bool(now.frozen or now.starved),
            ),
            ("nodes", "N, the members.", now.quorums.nodes),
            ("quorum", "N - F, the nodes that a round needs.", now.quorums.quorum),
            ("subset_size", "The proposals in its subset.", len(subset)),
            (
                "agreed_delay_seconds",
                "The time that a proposal is agreed to take.",
                state.delay / 1e3,
            ),
            ("buffer_depth", "Messages and jobs waiting in the buffers.", now.depth),
        ):
            yield GaugeMetricFamily(f"dflc_{name}", text, value)
        for name, text, values in (
            ("trust", "Each node's trust.", state.trust),
            ("weight", "Each node's weight in the last final round.", state.weights),
            ("guest", "1 if it was a guest in that round.", [n in guests for n in nodes]),
            ("included", "1 if it was in that round's subset.", [n in subset for n in nodes]),
            ("excluded", "1 if it is excluded for good.", [n in state.excluded for n in nodes]),
            ("connected", "1 if connected.", [n in connected for n in nodes]),
        ):
            yield _labelled(f"dflc_peer_{name}", text, "peer", enumerate(values))
        text = "How much of a guest's last update counted, where 1 is a member's share."
        yield _labelled("dflc_guest_counted", text, "peer", state.guests)
        why = GaugeMetricFamily(
            "dflc_peer_low_weight", "1 for each reason that applies.", labels=["peer", "reason"]
        )
        for node, reason in product(nodes, Reason):
            why.add_metric([str(node), label(reason)], reason in Reason(state.reasons[node]))
        yield why
        yield _labelled("dflc_task_metric", "The last evaluation.", "name", self._shown(self._task))
        yield _labelled(
            "dflc_train_metric", "The last training.", "name", self._shown(self._training)
        )
        yield from _shared(state)
        for name, text in (
            ("sent_bytes", "Bytes sent to peers, before TLS."),
            ("received_bytes", "Bytes received from peers, after TLS."),
            ("strangers", "Connections that showed no member's certificate."),
            ("written_bytes", "Bytes written to the home, logs aside."),
        ):
            yield CounterMetricFamily(f"dflc_{name}", text, now.counts[name])
        task = self._task_usage()
        yield from _with_task(self._process.collect(), task)
        cpu = CounterMetricFamily("dflc_cpu_seconds", "CPU time by phase.", labels=["phase"])
        for phase, seconds in _cpu_by_phase(now.cpu_on_loop, task.cpu).items():
            # The clocks are read one after another, and a counter must never fall.
            self._cpu[phase] = max(self._cpu[phase], seconds)
            cpu.add_metric([phase], self._cpu[phase])
        yield cpu

    def _task_usage(self) -> Usage:
        """Its CPU time includes the processes that have ended, and so never falls."""
        if not self._remote:
            return Usage()
        ended, alive = os.times(), self._remote.usage()
        cpu = ended.children_user + ended.children_system + alive.cpu
        self._remote_cpu = max(self._remote_cpu, cpu)
        return alive._replace(cpu=self._remote_cpu)


def _with_task(families: Iterable[Metric], task: Usage) -> Iterator[Metric]:
    """The usual process metrics, with the task's processes counted in CPU time and memory."""
    shares = {
        "dflc_process_cpu_seconds_total": task.cpu,
        "dflc_process_resident_memory_bytes": task.resident,
    }
    for family in families:
        family.samples = [s._replace(value=s.value + shares.get(s.name, 0)) for s in family.samples]
        yield family


def _cpu_by_phase(on_loop: dict[str, float], task: float) -> dict[str, float]:
    """By the names of this package's threads. The rest, and the task's processes, is training."""
    found = dict.fromkeys(_THREADS.values(), 0.0)
    for thread in threading.enumerate():
        if (phase := _THREADS.get(thread.name.partition("_")[0])) and thread.ident:
            found[phase] += time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
    for lane, seconds in on_loop.items():
        found[_THREADS[f"dflc-{lane}"]] += seconds
        found["consensus"] -= seconds
    return {"train": task + time.process_time() - sum(found.values()), **found}


def _shared(state: State) -> Iterator[Metric]:
    sites = GaugeMetricFamily(
        "dflc_site_metric", "What each site has shared.", labels=["peer", "name"]
    )
    for name, _, values in state.shared:
        for node, value in enumerate(values):
            if value is not None:
                sites.add_metric([str(node), name], value)
    yield sites
    medians = ((name, median) for name, median, _ in state.shared if median is not None)
    yield _labelled("dflc_federation_metric", "The median of a shared metric.", "name", medians)
    best = state.best.round if state.best else 0
    yield GaugeMetricFamily("dflc_best_round", "The round of the best model, or 0.", best)


def _labelled(name: str, text: str, by: str, rows: Iterable[tuple[object, float]]) -> Metric:
    family = GaugeMetricFamily(name, text, labels=[by])
    for key, value in rows:
        family.add_metric([str(key)], value)
    return family
