"""A task that was given as a Python function, stored so that other processes can build it.

The file is one line of JSON, then a cloudpickle. Loading it runs code, just as a task's .py file
does, so it is only ever read from where a node's own `task` setting points.
"""

import io
import json
import linecache
import marshal
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Lock
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from dflc_node.errors import DamageError, DflcError, UsageError, check_format

FORMAT = 1
_PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"
_FIND_MODULES = """
import importlib.util, json, sys
specs = map(importlib.util.find_spec, sys.argv[1:])
print(json.dumps({spec.name: spec.origin for spec in specs if spec}))
"""
_registry_lock = Lock()  # cloudpickle has one list of the modules to copy, for all threads


def dumps(function: Callable[..., object]) -> bytes:
    """The function with all that it refers to. Installed packages are stored only by name."""
    with _registry_lock:
        # If the user's modules hold what cannot be copied, nodes import them from `path` instead.
        with suppress(Exception):
            return _dumps(function, _own_modules())
        try:
            return _dumps(function, ())
        except Exception as error:
            raise UsageError(
                f"the task cannot be sent to other processes ({error}); open files, locks and "
                "connections inside the function, not in a variable that it uses"
            ) from error


def load(path: Path) -> object:
    """A new copy of the function, which shares no globals or classes with any other."""
    with path.open("rb") as file:
        try:
            header = json.loads(file.readline())
            check_format(path, header["format"], FORMAT)
            python, folders, cells = header["python"], header["path"], header["cells"]
        except (ValueError, KeyError, TypeError):
            raise DamageError(
                f"{path} is not a task that dflc stored; copy that file from another home"
            ) from None
        if python != _PYTHON:
            raise DflcError(
                f"{path} holds a function compiled by {python}, and this is {_PYTHON}; use that "
                "Python, or put the function in a file and set `task` to file.py:factory"
            )
        sys.path += [folder for folder in folders if folder not in sys.path]
        for name, lines in cells.items():
            linecache.cache[name] = (0, None, lines, name)
        return _Unpickler(file).load()


def _dumps(function: Callable[..., object], copied: Iterable[ModuleType]) -> bytes:
    pickler = _Pickler(body := io.BytesIO())
    with ExitStack() as registered:
        for module in copied:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        pickler.dump(function)
    header = {
        "format": FORMAT,
        "python": _PYTHON,
        "path": [str(Path(folder).absolute()) for folder in sys.path],  # for imports in its body
        "cells": pickler.cells,
    }
    return json.dumps(header).encode() + b"\n" + body.getbuffer()


def _own_modules() -> list[ModuleType]:
    """The loaded top-level modules that a new process would not find."""
    candidates: dict[str, ModuleType] = {}
    for name, module in sys.modules.copy().items():
        plain = type(module) is ModuleType and name.isidentifier() and module.__name__ == name
        if plain and name not in (*sys.stdlib_module_names, "__main__", "dflc_node"):
            candidates[name] = module
    command = [sys.executable, "-P", "-c", _FIND_MODULES, *candidates]
    found = json.loads(subprocess.check_output(command, stdin=subprocess.DEVNULL))
    return [
        module
        for name, module in candidates.items()
        if found.get(name, "") != vars(module).get("__file__") and _is_loose_source(module)
    ]


def _is_loose_source(module: ModuleType) -> bool:
    """Not compiled, and not in a folder that pip has installed into."""
    places = [*vars(module).get("__path__", ())] or [vars(module).get("__file__") or ""]
    place = Path(places[0])
    source = place.suffix == ".py" or (bool(places[0]) and place.is_dir())
    return source and not any(place.parent.glob("*.dist-info"))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps what tracebacks need: the code's file names, and the text of notebook cells."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.cells: dict[str, list[str]] = {}

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, CodeType):
            return super().reducer_override(value)
        name = value.co_filename
        if not Path(name).is_file() and (lines := linecache.getlines(name)):
            self.cells[name] = lines
        return marshal.loads, (marshal.dumps(value),)  # cloudpickle would drop the file name


class _Unpickler(pickle.Unpickler):
    """Makes each class anew.

    cloudpickle would reuse a class that it has loaded before, and point its methods at the newest
    globals. The sites of a simulation would then share those, which real nodes do not.
    """

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if module.startswith("cloudpickle") and name.startswith("_make_skeleton_"):
            return lambda *given: found(*given[:-2], None, given[-1])  # without the tracking id
        return found
