"""Building a user's own task, and showing the user what went wrong in their code."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dflc_node.errors import DflcError, UsageError
from dflc_node.tasks.measuring import as_text
from dflc_node.tasks.sources import PROJECT, Source
from dflc_node.tasks.task import PUBLIC, Site, Task

_PACKAGE = str(Path(__file__).parent.parent)


class TaskError(DflcError):
    """Something went wrong in a task. It is text alone, so that it can leave the task's process."""

    def __init__(self, cause: str, traceback: str = "", exit_status: int = 1) -> None:
        super().__init__(cause)
        self.traceback = traceback  # of the user's code
        self.exit_status = exit_status
        self.__notes__ = [traceback] if traceback else []  # for whoever reports the error

    def in_full(self) -> str:
        return f"{self}\n{self.traceback}".rstrip()


@contextmanager
def failures_caught() -> Iterator[None]:
    """Turn whatever a task raises into a `TaskError`."""
    try:
        yield
    except TaskError:
        raise
    except DflcError as error:
        raise TaskError(as_text(error), "", error.exit_status) from None
    except (Exception, SystemExit) as error:
        raise TaskError(summary(error), as_text(own_traceback(error))) from None


def arguments_of(task: str) -> list[str]:
    """The task's `sys.argv`: that of a script run without options, since it may parse its own."""
    return [source.where if (source := Source.parse(task)) else task]


def build(source: Source, site: Site) -> Task:
    """The factory runs under the shared `site.seed`, and all that follows under a secret."""
    from dflc_node.tasks.pytorch import prepare  # both import torch
    from dflc_node.tasks.seeding import seed_generators

    opacus = source.imports("opacus")
    task = _call_factory(source, prepare(site))
    if getattr(task, "private", None) is None and (opacus or "opacus" in sys.modules):
        task.public = PUBLIC
    seed_generators(site.entropy(0))  # `evaluate` may run before any `train`
    return task


def _call_factory(source: Source, site: Site) -> Task:
    from dflc_node.tasks.flower.client import Client, FlowerTask
    from dflc_node.tasks.pytorch import TorchTask

    try:
        if source.file and source.file.name == PROJECT:
            return _flower_app(source.file, site)
        factory = getattr(source.load(), source.factory, None)
        if not callable(factory):
            raise UsageError(f"{source.where} has no function {source.factory!r}; check the name")
        made = factory(site)
        if isinstance(made, TorchTask):
            return made.at(site)
        if isinstance(client := getattr(made, "numpy_client", made), Client):  # after to_client()
            return FlowerTask(client, site)
        raise UsageError(
            f"{source.factory} returned a {type(made).__name__}; return a TorchTask, or an object "
            "with the methods of Flower's NumPyClient"
        )
    except DflcError:
        raise
    except (Exception, SystemExit) as error:
        cause = f"building the task failed: {summary(error)}"
        raise TaskError(cause, as_text(own_traceback(error))) from None


def _flower_app(project: Path, site: Site) -> Task:
    try:
        from dflc_node.tasks.flower.app import FlowerApp
    except ImportError as error:
        raise UsageError(
            f"a Flower app needs Flower 1.21 or later ({error}); run `pip install --upgrade flwr`"
        ) from None
    return FlowerApp(project, site)


def summary(error: BaseException) -> str:
    return " ".join(as_text(f"{type(error).__name__}: {error}").split())[:500]


def own_traceback(error: BaseException) -> str:
    """From the frame at which the node called the user's code."""
    report = traceback.TracebackException.from_exception(error)
    frames = list(enumerate(report.stack, 1))
    ours = [place for place, frame in frames if frame.filename.startswith(_PACKAGE)]
    if ours and ours[-1] < len(frames):
        report.stack[:] = [f for _, f in frames[ours[-1] :] if "<frozen" not in f.filename]
    return "".join(report.format()).rstrip()
