"""Everything that users wait for, besides a round, on a small and a large input."""

import json
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch
import torchvision

from benchmarks.rounds import cluster
from dflc_node import TorchTask, Turn
from dflc_node.aggregation.layout import Layout
from dflc_node.lab.bench.measure import peak_memory
from dflc_node.lab.simulation.run import Run
from dflc_node.lab.simulation.trial import Trial
from dflc_node.wire.blobs import in_memory
from tests.system.harness import dflc


def timed(title, work, repeats=1):
    seconds = []
    for _ in range(repeats):
        started = time.monotonic()
        work()
        seconds.append(time.monotonic() - started)
    print(f"{title}: {median(seconds):.4f} s (at worst {max(seconds):.4f})", flush=True)


def commands(megabytes):
    size = f"task.megabytes={megabytes}"
    with TemporaryDirectory() as folder:
        arguments = ("init", folder, "--nodes=4", "--task=synthetic", "--set", size)
        timed(f"init, {megabytes} MB", lambda: dflc(*arguments, check=True))
    with cluster(4, size) as nodes:
        nodes.start()
        nodes.reach(3)
        nodes.kill(*range(4))
        nodes.start([0])
        timed("  restart", lambda: nodes.wait(lambda: nodes.ask(0, "/healthz")[0], "the restart"))
        home, model = nodes.home(0), Path(nodes.folder, "model")
        for command in (("--help",), ("status", home), ("export", home, model), ("verify", home)):
            timed(f"  {command[0]}", lambda c=command: dflc(*c, check=True), 3)


def tiny_tensors(site=None):
    model = torch.nn.ParameterList(torch.zeros(10 + number % 7) for number in range(10_000))
    return TorchTask(model, lambda model, _: model[0].data.add_(1))


def moving(title, task):
    layout = Layout.of(task.structure)
    task.join(task.structure, {t.name: task.initial(t.name) for t in task.structure.frozen})
    model, update = in_memory(layout.pack(task.initial)).data, memoryview(bytearray(layout.nbytes))
    timed(f"{title} into torch", lambda: task.load(layout.named(model)), 5)
    timed(f"{title} out of torch", lambda: task.train(Turn(1), layout.named(update)), 5)


def fusion():
    with cluster(4, task="fusion") as nodes:
        nodes.start()
        nodes.reach(1, patience=300)
        timed("/metrics in training", lambda: nodes.ask(0, "/metrics"), 50)
        for steps in (4, 4000):
            body = json.dumps({"reports": [[1] * 20] * steps}).encode()
            timed(f"/v1/decide, {steps} steps", lambda b=body: nodes.ask(0, "/v1/decide", b), 10)
        phases, first = ("train", "consensus", "aggregate", "store"), nodes.round(0) + 1
        nodes.reach(first, patience=300)
        before = [nodes.metric(0, "dflc_cpu_seconds_total", phase=phase) for phase in phases]
        nodes.reach(first + 2, patience=300)
        after = [nodes.metric(0, "dflc_cpu_seconds_total", phase=phase) for phase in phases]
        spent = [(b - a) / 2 for a, b in zip(before, after, strict=True)]
        print("A fusion node's peak memory in MB:", peak_memory(nodes.processes[0].pid) // 10**6)
        print("CPU seconds a round:", dict(zip(phases, spent, strict=True)))


if __name__ == "__main__":
    commands(0.25)
    commands(100)
    torch.set_num_threads(1)
    moving("ResNet-50", TorchTask(torchvision.models.resnet50(), lambda *_: None))
    for width in (100, 10_000):
        base = torch.nn.Linear(width, width).requires_grad_(False)
        adapted = TorchTask(torch.nn.Sequential(base, torch.nn.Linear(100, 100)), lambda *_: None)
        moving(f"An adapter on {width**2:,} frozen parameters", adapted)
    moving("10,000 tensors", tiny_tensors())
    timed(
        "  a round of them, for four nodes",
        Run(Trial("benchmarks.interfaces:tiny_tensors")).advance,
        3,
    )
    fusion()
