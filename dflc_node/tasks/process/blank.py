"""Building a task for its first weights alone."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import NamedTuple

import msgspec

from dflc_node.aggregation.layout import Array, views
from dflc_node.aggregation.structure import Structure, Tensor
from dflc_node.tasks import catalogue
from dflc_node.tasks.process.channel import take_mapped
from dflc_node.tasks.process.group import ProcessGroup
from dflc_node.tasks.process.messages import Build, Built, Initial
from dflc_node.tasks.task import Site


class Blank(NamedTuple):
    structure: Structure
    initial: Callable[[str], Array]  # a tensor as it was built


BuildBlank = Callable[[str, Site], AbstractContextManager[Blank]]


@contextmanager
def built_here(name: str, site: Site) -> Iterator[Blank]:
    task = catalogue.build(name, site, maker="blank")
    yield Blank(task.structure, task.initial)


@contextmanager
def built_apart(name: str, site: Site) -> Iterator[Blank]:
    """A user's code gets a process of its own, as in a node. A built-in task needs none."""
    if name in catalogue.TASKS:
        with built_here(name, site) as blank:
            yield blank
        return
    with closing(ProcessGroup(site)) as group:

        def initial(name: str) -> Array:
            ((tensor, files),) = group.ask(Initial(name))
            return views((msgspec.convert(tensor, Tensor),), take_mapped(files[0]))[name]

        ((built, _),) = group.ask(Build(name, site, "blank", sys.path))
        yield Blank(msgspec.convert(built, Built).structure, initial)
