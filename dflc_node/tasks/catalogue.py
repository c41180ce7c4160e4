"""The built-in tasks and their options. A task's module is imported only when it is built."""

from importlib import import_module
from typing import Literal, NamedTuple

from pydantic import Field

from dflc_node.ledger.settings import Section
from dflc_node.tasks.task import Site, Task


class FusionAgreed(Section):
    network: Literal["paper"] = Field("paper", description="The network to train.")
    sensors: int = Field(20, ge=3, le=1000, description="How many sensors report.")
    window: int = Field(4, ge=1, le=100, description="How many time steps are decided at once.")


class FusionLocal(Section):
    steps: int = Field(30, ge=1, le=10_000, description="Training steps a round, of 128 windows.")


class SyntheticAgreed(Section):
    megabytes: float = Field(1, ge=4e-6, le=8590, description="The model's size in float32.")


class SyntheticLocal(Section):
    seconds: float = Field(0, ge=0, description="Pretend training time.")
    spread: float = Field(
        0, ge=0, description="Each round's time is drawn from seconds to (1 + spread) x seconds."
    )


class Entry(NamedTuple):
    module: str
    agreed: type[Section]  # the `task.*` settings
    local: type[Section]  # the `site.*` settings


TASKS = {
    "fusion": Entry("dflc_node.tasks.fusion", FusionAgreed, FusionLocal),
    "synthetic": Entry("dflc_node.tasks.synthetic", SyntheticAgreed, SyntheticLocal),
}


def build(name: str, site: Site) -> Task:
    task: Task = import_module(TASKS[name].module).make(site)
    return task
