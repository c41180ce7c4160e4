"""The built-in tasks and their options. A task's module is imported only when it is built."""

import logging
import re
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field

from dflc_node.ledger.settings import Section
from dflc_node.tasks.sources import Source

if TYPE_CHECKING:
    from dflc_node.tasks.task import Site, Task

log = logging.getLogger(__name__)

Maker = Literal["make", "blank"]
VISION_STEPS = {"lenet5": 50, "resnet18": 20, "resnet50": 20, "mlp": 10}
TOLERANCE = 0.13  # the share of its loss that a witness gives up for the guests in a round
WITNESSED = 256  # the most examples on which a built-in task tries another site's update
_BACKDOOR = "Also report `backdoor_success`, the share of triggered inputs that get the target."


def _partition(partition: str) -> str:
    partition = "".join(partition.lower().split())
    kind, _, number = partition.partition(":")
    positive = re.fullmatch(r"\d{0,6}\.?\d{1,6}", number) and float(number) > 0
    fixed = re.fullmatch(r"iid|rotated|inverted|occluded|lone:[1-9]|large:[1-9]\d{0,2}", partition)
    if not (fixed or (kind == "dirichlet" and positive)):
        raise ValueError(
            "write iid, dirichlet:0.5 with any positive number, lone:2 with 1 to 9, large:10 with "
            "1 to 999, rotated, inverted or occluded"
        )
    return partition


class FusionAgreed(Section):
    network: Literal["paper", "small", "equivariant"] = Field(
        "paper", description="The network to train."
    )
    sensors: int = Field(20, ge=3, le=1000, description="How many sensors report.")
    window: int = Field(4, ge=1, le=100, description="How many time steps are decided at once.")


class Private(Section):
    epsilon: float | None = Field(
        None, gt=0, le=1000, description="The budget of differential privacy. Unset, there is none."
    )
    delta: float = Field(1e-5, gt=0, lt=1, description="The chance that `site.epsilon` fails.")
    private_rounds: int = Field(
        40, ge=1, le=100_000, description="The rounds of training for which the budget is to last."
    )


class FusionLocal(Private):
    data: str | None = Field(
        None,
        coerce_numbers_to_str=True,
        description="A labelled report file to train on. Unset, reports are generated.",
    )
    steps: int = Field(30, ge=1, le=10_000, description="Training steps a round, of 128 windows.")
    backdoor: bool = Field(False, description=_BACKDOOR)


class VisionAgreed(Section):
    dataset: Literal["fashion-mnist", "cifar10"] = Field("fashion-mnist", description="The images.")
    network: Literal["lenet5", "resnet18", "resnet50", "mlp"] = Field(
        "lenet5", description="The network to train."
    )
    partition: Annotated[str, AfterValidator(_partition)] = Field(
        "iid",
        description="How sites share the images: iid, dirichlet:ALPHA, or with site 0 unusual: "
        "lone:CLASSES, large:TIMES, rotated, inverted or occluded.",
    )
    incremental: bool | Annotated[float, Field(ge=0, le=1)] = Field(
        False, description="The share of its images that a site gains each round; true is 0.05."
    )


class VisionLocal(Private):
    data: str | None = Field(
        None,
        coerce_numbers_to_str=True,
        description="A folder with the data set. Unset, it is downloaded to ~/.cache/dflc.",
    )
    steps: int | None = Field(
        None, ge=1, le=10_000, description="Training steps a round. Unset, it follows the network."
    )
    optimizer: Literal["sgd", "adam"] = Field("sgd", description="What trains the network.")
    tests: int | None = Field(
        None, ge=1, description="Test images to evaluate on. Unset, all, or 1,000 for a ResNet."
    )
    backdoor: bool = Field(False, description=_BACKDOOR)


class SyntheticAgreed(Section):
    megabytes: float = Field(1, ge=4e-6, le=1e9, description="The model's size in float32.")


class SyntheticLocal(Section):
    seconds: float = Field(0, ge=0, description="Pretend training time.")
    spread: float = Field(
        0, ge=0, description="Each round's time is drawn from seconds to (1 + spread) x seconds."
    )


class Entry(NamedTuple):
    module: str  # which has `make(site)`, and `blank(site)` for the model without its data
    agreed: type[Section]  # the `task.*` settings
    local: type[Section]  # the `site.*` settings
    tolerance: float = TOLERANCE


TASKS = {
    # Its sites solve one problem, near its limit, so any tolerance is only room for a backdoor.
    "fusion": Entry("dflc_node.tasks.builtin.fusion", FusionAgreed, FusionLocal, 0),
    "vision": Entry("dflc_node.tasks.builtin.vision", VisionAgreed, VisionLocal),
    "synthetic": Entry("dflc_node.tasks.builtin.synthetic", SyntheticAgreed, SyntheticLocal),
}


def scaled(name: str, options: dict[str, Any], factor: int) -> dict[str, Any]:
    """The options for that many times the training a round. A user's task decides that itself."""
    if name not in TASKS or "steps" not in options:
        return options
    return options | {"steps": factor * (options["steps"] or VISION_STEPS[options["network"]])}


def witnessed(trained: int) -> int:
    """The examples for a loss. A forward pass is a third of a step, so it costs 1/18 as much."""
    return min(max(trained // 6, 32), WITNESSED)


def is_same_kind(one: str, other: str) -> bool:
    """Sites may keep their own code anywhere. What it builds is checked when they start."""
    return one == other or bool(Source.parse(one) and Source.parse(other))


def build(name: str, site: "Site", *, maker: Maker = "make") -> "Task":
    if source := Source.parse(name):
        from dflc_node.tasks import own

        task = own.build(source, site)
    else:
        task = getattr(import_module(TASKS[name].module), maker)(site)
    if site.device.startswith("cuda") and task.device == "cpu":
        _warn_of_unused_gpu(site.device)
    return task


@cache  # a simulation builds a task for every site of every run
def _warn_of_unused_gpu(device: str) -> None:
    log.warning("device is %s, but this task can only train on the CPU", device)
