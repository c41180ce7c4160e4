"""What a task's process is asked, and what it answers.

Requests are pickled. Replies are typed msgpack, so that no code comes back to where the keys are.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from dflc_node.aggregation.layout import Layout
from dflc_node.aggregation.structure import Adapter, Structure
from dflc_node.tasks.catalogue import Maker
from dflc_node.tasks.task import Site, Taint


class Build(NamedTuple):
    """The first request. The reply is `Built`."""

    task: str
    site: Site
    maker: Maker
    path: list[str]  # where modules are looked for
    start_logging: Callable[[], object] | None = None


class Initial(NamedTuple):
    """The reply is the tensor's `Tensor`, and a file of its bytes as they were built."""

    name: str


class Join(NamedTuple):
    """Its files are the frozen tensors, the update buffer and the turn clock."""

    structure: Structure
    layout: Layout
    kept: Path  # where the task keeps its own state


class Serve(NamedTuple):
    """Its file is a socket, on which `Decide` is answered by a thread of its own."""


class Load(NamedTuple):
    """Its file is the model."""

    digest: bytes


class LoadDraft(NamedTuple):
    """The model is in the update buffer."""


class Loss(NamedTuple):
    """The reply is a number, or None."""

    round: int


class Evaluate(NamedTuple):
    """The reply is the metrics."""

    round: int  # whose model is loaded


class Train(NamedTuple):
    """The reply is the metrics. By then rank 0 has filled the update buffer and saved its state."""

    round: int
    taints: Sequence[Taint]
    brief: bool


class Decide(NamedTuple):
    """Its file is the model. The reply is the answer to a request of /v1/decide."""

    body: bytes
    digest: bytes


Request = Build | Initial | Join | Serve | Load | LoadDraft | Loss | Evaluate | Train | Decide


class Built(NamedTuple):
    structure: Structure
    device: str
    decides: bool
    public: tuple[str, ...] | None
    adapter: Adapter | None
    remark: str


class Failure(NamedTuple):
    """The arguments of a `TaskError`."""

    cause: str
    traceback: str
    exit_status: int


class Reply(msgspec.Struct):
    value: Any = None
    failure: Failure | None = None
