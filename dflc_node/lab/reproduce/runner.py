"""Running experiments. Each finished cell is saved, so a second run takes up where one ended."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from importlib import import_module
from importlib.metadata import version
from itertools import product
from pathlib import Path

from blake3 import blake3

from dflc_node.display import tables
from dflc_node.display.progress import tracked
from dflc_node.errors import UsageError
from dflc_node.lab.parallel import in_parallel
from dflc_node.lab.reproduce.catalogue import ENTRIES
from dflc_node.lab.reproduce.chart import draw
from dflc_node.lab.reproduce.experiment import Cell, Experiment, Scale
from dflc_node.storage import files

CELLS = ".cells-1"  # the folder of saved cells, with the version of their format


def reproduce(names: Sequence[str], scale: Scale, folder: Path, jobs: int) -> Iterator[Path]:
    """The path of each CSV file, once it and its plot are written."""
    if scale.settings and all(ENTRIES[name].module != "learning" for name in names):
        takers = (name for name, entry in ENTRIES.items() if entry.module == "learning")
        raise UsageError(f"--set applies only to {', '.join(takers)}")
    experiments = {name: build(name, scale) for name in names}
    for experiment in experiments.values():
        experiment.check()
    _claim(folder, names)
    for name, (cells, chart, alone, _) in experiments.items():
        paths = [folder / CELLS / _key(cell) for cell in cells]
        work = dict(zip(paths, (cell.measure for cell in cells), strict=True))
        missing = [(path, measure) for path, measure in work.items() if not path.exists()]
        finished = in_parallel(_measure, missing, 1 if alone else jobs)
        list(tracked(finished, name, len(work), len(work) - len(missing)))
        rows = [
            cell.labels | row
            for cell, path in zip(cells, paths, strict=True)
            for row in json.loads(path.read_bytes())
        ]
        tables.write_csv(folder / f"{name}.csv", rows)
        title = ENTRIES[name].title + " (quick run)" * (scale.name == "quick")
        (folder / f"{name}.png").write_bytes(draw(chart, rows, title))
        yield folder / f"{name}.csv"


def build(name: str, scale: Scale) -> Experiment:
    module = import_module(f"{__package__}.{ENTRIES[name].module}")
    experiment: Experiment = getattr(module, name.replace("-", "_"))(scale)
    return experiment


def _claim(folder: Path, names: Sequence[str]) -> None:
    """Only the results of an earlier run are overwritten."""
    for name, kind in product(names, ("csv", "png")):
        path = folder / f"{name}.{kind}"
        if path.exists() and not (folder / CELLS / name).exists():
            raise UsageError(f"{path} exists and is not from `dflc reproduce`; use another --out")
    (folder / CELLS).mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / CELLS / name).touch()


def _key(cell: Cell) -> str:
    work = cell.measure
    text = repr((version("dflc"), work.func.__name__, work.args, work.keywords))
    return blake3(text.encode()).hexdigest(16)


def _measure(job: tuple[Path, partial[list[tables.Row]]]) -> None:
    path, measure = job
    files.replace(path, json.dumps(measure()).encode())
