"""Building a task for its first weights alone."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec

from dflc_node.aggregation.layout import Array, views
from dflc_node.aggregation.structure import Adapter, Structure, Tensor
from dflc_node.tasks import catalogue
from dflc_node.tasks.own import TaskError
from dflc_node.tasks.process.channel import take_mapped
from dflc_node.tasks.process.group import ProcessGroup
from dflc_node.tasks.process.messages import Build, Built, Initial
from dflc_node.tasks.sources import Source
from dflc_node.tasks.task import Site


class Blank(NamedTuple):
    structure: Structure
    initial: Callable[[str], Array]  # a tensor as it was built
    adapter: Adapter | None = None
    remark: str = ""


BuildBlank = Callable[[str, Site], AbstractContextManager[Blank]]


@contextmanager
def built_here(name: str, site: Site) -> Iterator[Blank]:
    task = catalogue.build(name, site, maker="blank")
    yield Blank(task.structure, task.initial, task.adapter)


@contextmanager
def built_apart(name: str, site: Site) -> Iterator[Blank]:
    """A user's code gets a process of its own, as in a node. A built-in task needs none."""
    if name in catalogue.TASKS:
        with built_here(name, site) as blank:
            yield blank
        return
    with _as_in_a_home(name) as copy, closing(ProcessGroup(site)) as group:

        def initial(name: str) -> Array:
            ((tensor, files),) = group.ask(Initial(name))
            return views((msgspec.convert(tensor, Tensor),), take_mapped(files[0]))[name]

        ((built, _),) = group.ask(Build(copy, site, "blank", sys.path))
        structure, *_, adapter, remark = msgspec.convert(built, Built)
        yield Blank(structure, initial, adapter, remark)


@contextmanager
def _as_in_a_home(name: str) -> Iterator[str]:
    """The task with only the files that travel, so that one which is missed is missed now."""
    if not (source := Source.parse(name)) or not source.file:
        yield name
        return
    with TemporaryDirectory(prefix="dflc-task-") as folder:
        try:
            yield source.copy_to(Path(folder))
        except TaskError as error:
            cause, trace = (
                t.replace(folder, str(source.root)) for t in (str(error), error.traceback)
            )
            if folder in str(error) and "No such file" in cause:
                cause += "; a home gets only the small files that the task's code names"
            raise TaskError(cause, trace, error.exit_status) from None
