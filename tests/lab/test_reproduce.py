import csv
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from dflc_node.lab.reproduce import runner
from dflc_node.lab.reproduce.catalogue import ENTRIES
from dflc_node.lab.reproduce.experiment import Scale
from tests.conftest import FASHION_MNIST
from tests.system.harness import DFLC, ENVIRONMENT, dflc, one_line

DATA = f"site.data={FASHION_MNIST}"


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def last_cell(name, folder, monkeypatch):
    """The rows of an experiment that is cut down to one cell."""
    scale = Scale("quick", (DATA,) * (ENTRIES[name].module == "learning"))
    whole = runner.build(name, scale)
    cells = whole.cells[:1] if whole.alone else whole.cells[-1:]
    monkeypatch.setattr(runner, "build", lambda *_: whole._replace(cells=cells))
    (path,) = runner.reproduce([name], scale, folder, 1)
    assert path.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    return rows(path)


@pytest.mark.parametrize("name", ENTRIES)
def test_each_scale_is_more_work_or_as_much(name):
    sizes = [len(runner.build(name, Scale(scale)).cells) for scale in ("quick", "standard", "full")]
    assert 0 < sizes[0] <= sizes[1] <= sizes[2]


@pytest.mark.parametrize(
    ("name", "column", "low", "high"),
    [
        ("table-1", "ber", 0, 0.05),
        ("figure-3", "accuracy", 0.9, 1),
        ("global-set", "accuracy", 0.8, 1),
        ("attacks", "accuracy", 0.7, 0.9),
        ("non-iid", "accuracy", 0.1, 0.9),
        ("t-acs", "included", 1, 1),
    ],
)
def test_a_cell_is_measured_and_plotted(name, column, low, high, tmp_path, monkeypatch):
    assert low <= float(last_cell(name, tmp_path, monkeypatch)[0][column]) <= high


def test_the_classical_rules_match_the_paper():
    for row in runner.build("table-1", Scale("quick")).cells[1].measure():
        assert row["ber"] == pytest.approx(row["published_ber"], abs=0.03)


def test_a_stopped_run_leaves_no_worker_and_resumes(tmp_path):
    command = ["reproduce", "Sensitivity", "--quick", "--jobs=2", "--set", DATA, "--out", tmp_path]
    saved = tmp_path / runner.CELLS
    with subprocess.Popen([*DFLC, *command], env=ENVIRONMENT) as process:
        while not any(saved.glob("[0-9a-f]*")) and process.poll() is None:
            time.sleep(0.01)
        workers = psutil.Process(process.pid).children()
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            while worker.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)
    before = {path: path.stat().st_mtime_ns for path in saved.glob("[0-9a-f]*")}
    resumed = dflc(*command)
    assert f"{len(before)} of 32 are done already" in resumed.stderr
    assert before == {path: path.stat().st_mtime_ns for path in before}
    assert len(rows(tmp_path / "sensitivity.csv")) == 32


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["table-3"], "no experiment 'table-3'"),
        (["table-1", "--quick", "--full"], "only one of"),
        (["waiting", "--set=codec=int16"], "applies only to attacks"),
        (["attacks", "--set=task.netwrk=mlp"], "did you mean task.network"),
        (["all", "--quick", "--set=site.data=nowhere"], "nowhere does not exist"),
        (["waiting", "--out=."], "waiting.csv exists"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, arguments, cause):
    (tmp_path / "waiting.csv").write_text("mine")
    assert cause in one_line(dflc("reproduce", *arguments, cwd=tmp_path), 2)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
