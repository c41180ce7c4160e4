"""Where a user's own task comes from: `package.module:factory`, or `path/to/file.py:factory`.

A function that was given to the Python API is in a file too, as `function.pickle:factory`, and a
Flower app's folder becomes `folder/pyproject.toml:flower`.
"""

import importlib.util
import sys
import tomllib
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Self

from dflc_node.errors import UsageError
from dflc_node.tasks.travelling import INSTALLED, imported, travelling

PICKLED, PROJECT = ".pickle", "pyproject.toml"
_SUFFIXES = (".py", PICKLED, PROJECT)


class Source(NamedTuple):
    where: str
    factory: str

    @classmethod
    def parse(cls, task: str) -> Self | None:
        where, _, factory = task.rpartition(":")
        named = where.endswith(_SUFFIXES) or all(part.isidentifier() for part in where.split("."))
        return cls(where, factory) if named and factory.isidentifier() else None

    @property
    def file(self) -> Path | None:
        return Path(self.where).expanduser() if self.where.endswith(_SUFFIXES) else None

    @property
    def root(self) -> Path:
        """The folder that holds the file, or its outermost package."""
        assert self.file is not None
        folder = self.file.absolute().parent
        while self.file.suffix == ".py" and folder.name.isidentifier() and _is_package(folder):
            folder = folder.parent
        return folder

    def within(self, folder: Path) -> str:
        """The task's name, were its `files` in that folder."""
        where = folder / self.file.absolute().relative_to(self.root) if self.file else self.where
        return f"{where}:{self.factory}"

    def files(self) -> dict[Path, bytes]:
        """The file and what it needs beside it, by their paths from the root."""
        return travelling(*self._start()) if self.file else {}

    def imports(self, module: str) -> bool:
        """Whether its own code does, if only inside a function."""
        return bool(self.file) and module in imported(*self._start())

    def _start(self) -> tuple[Path, Path, tuple[str, ...]]:
        file = self._existing().absolute()
        modules = list(file.relative_to(self.root).parts[:-1][:1])
        if file.name == PROJECT:
            named = flower_app(file)["components"].values()
            modules = [text.partition(":")[0].partition(".")[0] for text in named]
        return self.root, file, tuple(modules)

    def copy_to(
        self, folder: Path, write: Callable[[Path, bytes], object] = Path.write_bytes
    ) -> str:
        """Return the task's name there."""
        for name, content in self.files().items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write(folder / name, content)
        return self.within(folder)

    def load(self) -> ModuleType:
        if self.where.endswith(PICKLED):
            from dflc_node.tasks import pickled

            module = ModuleType(self.where)
            vars(module)[self.factory] = pickled.load(self._existing())
            return module
        if self.file and self.root != (file := self._existing().absolute()).parent:
            sys.path[:0] = str(self.root), str(file.parent)
            name = ".".join(file.relative_to(self.root).with_suffix("").parts)
            return import_module(name.removesuffix(".__init__"))
        if self.file:
            return _run_file(self.file.absolute())
        sys.path.append(str(Path.cwd()))
        try:
            return import_module(self.where)
        except ModuleNotFoundError as error:
            if not f"{self.where}.".startswith(f"{error.name}."):
                raise
            raise UsageError(
                f"there is no module {self.where!r}; install it, or name a file.py:{self.factory}"
            ) from None

    def _existing(self) -> Path:
        if not self.file or not self.file.is_file():
            raise UsageError(f"the task file {self.where} does not exist; check its path")
        return self.file


def _run_file(path: Path) -> ModuleType:
    # Importable by name, so that worker processes can unpickle what it defines.
    sys.path.insert(0, str(path.parent))
    name = f"{path.stem}_task" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


def located(task: str) -> str:
    """A Flower app's folder, or a module in the current one, as a file that can be copied."""
    if (source := Source.parse(task)) and not source.file:
        path = Path(*source.where.split("."))
        for file in (path / "__init__.py", path.with_suffix(".py")):
            found = Source(str(file), source.factory)
            if file.is_file() and found.root == Path.cwd() and path.parts[0] not in INSTALLED:
                return f"{file}:{source.factory}"
    elif not source and Path(task).expanduser().is_dir():
        return f"{Path(task) / PROJECT}:flower"
    return task


def flower_app(project: Path) -> dict[str, Any]:
    """The table [tool.flwr.app] of a pyproject.toml."""
    try:
        table: dict[str, Any] = tomllib.loads(project.read_text("utf-8-sig"))["tool"]["flwr"]["app"]
        if all(":" in table["components"][kind] for kind in ("serverapp", "clientapp")):
            return table
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {project} as TOML in UTF-8: {error}") from None
    except (KeyError, TypeError):
        pass
    raise UsageError(
        f"{project} is no Flower app's: it needs [tool.flwr.app.components], with a serverapp and "
        "a clientapp written as module:name"
    )
