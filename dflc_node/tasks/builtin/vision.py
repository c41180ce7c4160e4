"""Image classification, as in the paper's experiments."""

from importlib import import_module
from types import ModuleType

from dflc_node.tasks.task import Site, Task


def _family(site: Site) -> ModuleType:
    """The perceptron needs no torch."""
    name = "perceptron" if site.options["network"] == "mlp" else "convnets"
    return import_module(f"{__package__}.{name}")


def blank(site: Site) -> Task:
    task: Task = _family(site).blank(site)
    return task


def make(site: Site) -> Task:
    task: Task = _family(site).make(site)
    return task
