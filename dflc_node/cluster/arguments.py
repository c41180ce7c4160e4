"""Checking the Python API's arguments, and turning them into what the commands take."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

import numpy as np

from dflc_node.errors import UsageError
from dflc_node.tasks.sources import PICKLED
from dflc_node.tasks.task import Site

Location = str | os.PathLike[str]
TaskArgument = str | Callable[[Site], object]
Settings = Mapping[str, object] | Iterable[str]  # values by name, or KEY=VALUE as for --set
Flags = Mapping[int, str | Iterable[str]]


class PortableTask(NamedTuple):
    """A task in a form that can be sent to another process."""

    name: str
    pickle: bytes | None = None  # of a function

    @classmethod
    def of(cls, task: TaskArgument) -> Self:
        if isinstance(task, str):
            return cls(task)
        if not callable(task):
            raise UsageError(
                f"task cannot be a {type(task).__name__}; give a name, as for --task, or the "
                "function that makes the task from a Site, without calling it"
            )
        from dflc_node.tasks import pickled

        name = str(getattr(task, "__name__", ""))
        factory = name if name.isidentifier() else "make"
        return cls(f"function{PICKLED}:{factory}", pickled.dumps(task))

    @contextmanager
    def on_disk(self) -> Iterator[str]:
        """A name by which the task can be built on this machine, for the time being."""
        if self.pickle is None:
            yield self.name
            return
        with TemporaryDirectory(prefix="dflc-task-") as folder:
            Path(folder, self.name.partition(":")[0]).write_bytes(self.pickle)
            yield f"{folder}/{self.name}"


def assignments(settings: Settings | None) -> list[str]:
    """KEY=VALUE texts, with each value in JSON so that it keeps its type."""
    if not isinstance(settings, Mapping):
        texts = listed(() if settings is None else settings)
        if not all(isinstance(text, str) for text in texts):
            raise UsageError('settings takes a dictionary, such as {"task.lr": 0.01}')
        return texts
    found = []
    for key, value in settings.items():
        if not isinstance(key, str) or not key.strip() or "=" in key:
            raise UsageError(f"{key!r} is not the name of a setting; write it as in 'task.lr'")
        if isinstance(value, Mapping) and "." not in key:  # a whole section
            found += assignments({f"{key}.{name}": inner for name, inner in value.items()})
        else:
            found.append(f"{key}={json.dumps(_plain(key, value))}")
    return found


def _plain(key: str, value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [_plain(key, item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        return {name: _plain(key, item) for name, item in value.items()}
    if isinstance(value, str | int | None) or (isinstance(value, float) and np.isfinite(value)):
        return value
    raise UsageError(
        f"{key} cannot hold {value!r:.80}; use text, finite numbers, booleans, lists, or "
        "dictionaries with text keys"
    )


def listed(given: object) -> list[Any]:
    """Wherever the API takes a list, it takes a single value too."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def texts(name: str, given: object) -> list[str]:
    for item in (items := listed(given)):
        if not isinstance(item, str):
            raise UsageError(f"{name} cannot hold {item!r:.80}; give text")
    return items


def whole(name: str, value: object, least: int, most: int | None = None) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= least and (most is None or number <= most):
            return number
    limits = f"from {least}" + (f" to {most}" if most else " up")
    raise UsageError(f"{name} cannot be {value!r:.80}; give a whole number {limits}")


def by_node(name: str, given: object, example: str) -> dict[int, Any]:
    if not isinstance(given, Mapping | None):
        raise UsageError(f"{name} takes a dictionary by node, such as {example}")
    return {whole(f"a node in {name}", node, 0): value for node, value in (given or {}).items()}
