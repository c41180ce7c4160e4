"""Where a user's own task comes from: `package.module:factory`, or `path/to/file.py:factory`.

A function that was given to the Python API is in a file too, as `function.pickle:factory`.
"""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, Self

from dflc_node.errors import UsageError

PICKLED = ".pickle"
_SUFFIXES = (".py", PICKLED)
_INSTALLED = ("dflc_node", "fusion_models")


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

    def within(self, folder: Path) -> str:
        """The task's name, were its file in that folder."""
        return f"{folder / self.file.name if self.file else self.where}:{self.factory}"

    def files(self) -> dict[Path, bytes]:
        """The file and the code beside it that it imports, by their paths from its folder."""
        found: dict[Path, bytes] = {}
        waiting = [self._existing()] if self.file else []
        while waiting and self.file:
            path = waiting.pop()
            if (name := path.relative_to(self.file.parent)) not in found:
                found[name] = path.read_bytes()
                for module in _imports(found[name]) if path.suffix == ".py" else ():
                    waiting += self.file.parent.glob(f"{module}.py")
                    waiting += self.file.parent.glob(f"{module}/**/*.py")
        return found

    def load(self) -> ModuleType:
        if self.where.endswith(PICKLED):
            from dflc_node.tasks import pickled

            module = ModuleType(self.where)
            vars(module)[self.factory] = pickled.load(self._existing())
            return module
        if self.file:
            return _run_file(self._existing().absolute())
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


def _imports(code: bytes) -> Iterator[str]:
    with suppress(SyntaxError):  # running it will say so
        for node in ast.walk(ast.parse(code)):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names = [node.module]
            yield from {name.partition(".")[0] for name in names}.difference(_INSTALLED)
