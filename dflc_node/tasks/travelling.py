"""Which files beside a task's code go into a home with it. Data and secrets are to stay behind."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path

from dflc_node.errors import UsageError

SMALL, ALL_SMALL = 2**20, 2**24  # bytes of one file that is not code, and of all such
_MARKS = ("pyvenv.cfg", "genesis.json")
INSTALLED = ("dflc_node", "fusion_models")


def travelling(root: Path, file: Path, modules: Iterable[str]) -> dict[Path, bytes]:
    """The file and those modules of `root`, what they import, and the small files that they name.

    A package goes whole, with its small files. The result is by their paths from `root`.
    """
    code, others = _reached(root, file, modules)
    texts = {text for tree in code.values() for text in _texts(tree)}
    # By name, by extension as in f"site{index}.csv", or as a part of a folder that is named.
    parts = {part for text in texts for part in text.split("/")}
    for folder in {root, *(path.parent for path in code)}:
        for path in filter(_is_shown, folder.iterdir()):
            if path.name in parts or (path.suffix and parts & {path.suffix, f"*{path.suffix}"}):
                others.update(_within(path) if path.is_dir() else [path] * path.is_file())
    needed = {text for tree in code.values() for text in _beside_itself(tree)}
    taken = [*code, *_small(others - code.keys() - {file}, needed, root), file]
    return {path.relative_to(root): path.read_bytes() for path in taken}


@cache  # a simulation builds a task for every site of every run
def imported(root: Path, file: Path, modules: tuple[str, ...]) -> set[str]:
    """The names of all that this code imports anywhere."""
    return {name for tree in _reached(root, file, modules)[0].values() for name in _imports(tree)}


def _reached(
    root: Path, file: Path, modules: Iterable[str]
) -> tuple[dict[Path, ast.Module], set[Path]]:
    """The code, and the other files in its packages."""
    code, others = dict[Path, ast.Module](), set[Path]()
    waiting = [file, *(path for module in modules for path in _module(root, module))]
    while waiting:
        path = waiting.pop()
        if path.suffix != ".py":
            others.add(path)
        elif path not in code:
            code[path] = tree = _parsed(path)
            for module, folder in product(_imports(tree), {root, path.parent}):
                waiting += _module(folder, module)
    return code, others


def _module(folder: Path, name: str) -> list[Path]:
    """Its files. A folder without code is no package, whatever its name."""
    found = list(_within(folder / name)) if (folder / name).is_dir() else []
    package = found if any(path.suffix == ".py" for path in found) else []
    return [*folder.glob(f"{name}.py"), *package]


def _within(folder: Path) -> Iterator[Path]:
    for path in filter(_is_shown, sorted(folder.iterdir())):
        if path.is_file():
            yield path
        # Not into a link, which may be a loop, a virtual environment, or a cluster's homes.
        elif path.is_dir() and not (path.is_symlink() or any((path / m).exists() for m in _MARKS)):
            yield from _within(path)


def _is_shown(path: Path) -> bool:
    return not path.name.startswith(".") and path.name != "__pycache__"


def _small(paths: set[Path], needed: set[str], root: Path) -> Iterator[Path]:
    room = ALL_SMALL
    for size, path in sorted((path.stat().st_size, path) for path in paths):
        if size <= min(SMALL, room):
            room -= size
            yield path
        elif needed & {
            path.name,
            *map(str, (path.relative_to(root), *path.relative_to(root).parents[:-1])),
        }:
            raise UsageError(
                f"the task looks for {path} beside its own code, and that is too large to go into "
                f"the homes (the limits are {SMALL >> 20} MB a file and {ALL_SMALL >> 20} MB in "
                "all); take its path from a setting, such as site.data"
            )


def _parsed(path: Path) -> ast.Module:
    with suppress(SyntaxError, ValueError):  # running it will say so
        return ast.parse(path.read_bytes())
    return ast.Module([], [])


def _imports(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names = [node.module]
        yield from {name.partition(".")[0] for name in names}.difference(INSTALLED)


def _texts(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def _beside_itself(tree: ast.Module) -> Iterator[str]:
    """The texts in statements that build a path from `__file__`."""
    anchors, simple = {"__file__"}, (ast.Assign, ast.AnnAssign, ast.Expr, ast.Return, ast.withitem)
    for statement in (node for node in ast.walk(tree) if isinstance(node, simple)):
        names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
        if any(name.id in anchors for name in names):
            anchors.update(name.id for name in names if isinstance(name.ctx, ast.Store))
            yield from _texts(statement)
