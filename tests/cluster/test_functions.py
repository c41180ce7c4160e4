"""Tasks that are given as functions, from a script, a notebook and the manual."""

import json
import shutil
import subprocess
import sys
from base64 import b64decode
from importlib import import_module

import nbformat
import pytest
from nbclient import NotebookClient

from dflc_node import Cluster, DflcError
from dflc_node.tasks import pickled
from dflc_node.tasks.sources import Source
from tests.system.harness import ENVIRONMENT
from tests.test_docs import DOCS, blocks

HELPER = """
import torch
from dflc_node import TorchTask

SEEN = []

class Net(torch.nn.Linear):
    def seen(self):
        return len(SEEN)

def maker(step):
    def make(site):
        assert (site.options["text"], site.options["own"]) == ("1", "2.0")
        def train(model, turn):
            if turn.round > 2:
                raise LookupError("my own words")
            model.weight.data += step
        SEEN.append(site.index)
        return TorchTask(Net(2, 1), train, lambda model: {"step": step, "seen": model.seen()})
    return make
"""


@pytest.fixture
def helper(tmp_path, monkeypatch):
    """A module that is only on this process's path."""
    (tmp_path / "code").mkdir()
    (tmp_path / "code/my_helper.py").write_text(HELPER)
    monkeypatch.syspath_prepend(tmp_path / "code")
    yield import_module("my_helper")
    del sys.modules["my_helper"]


def test_a_function_is_kept_in_the_homes_and_its_failure_has_its_traceback(helper, tmp_path):
    settings, generator = {"task.text": "1", "site.own": "2.0"}, helper.torch.get_rng_state()
    first = Cluster.create(tmp_path / "a", nodes=1, task=helper.maker(0.5), settings=settings)
    assert helper.torch.get_rng_state().equal(generator) and not helper.SEEN
    shutil.rmtree(tmp_path / "code")
    second = Cluster.create(tmp_path / "b", nodes=1, source=first.homes[0].path)
    shutil.rmtree(first.path)

    records = []
    with pytest.raises(DflcError, match=r"node0: .* 5 rounds running") as raised:
        records.extend(Cluster.open(second.path).run(10, settings={"log_format": "json"}))
    assert records[1].metrics == {"step": 0.5, "seen": 1}
    assert 'my_helper.py", line 16, in train' in raised.value.__notes__[0]


def test_a_function_that_cannot_build_its_task_raises_with_its_traceback(helper, tmp_path):
    with pytest.raises(DflcError, match="building the task failed: KeyError") as raised:
        Cluster.create(tmp_path / "run", task=helper.maker(1))
    assert 'site.options["text"]' in raised.value.__notes__[0]
    assert not (tmp_path / "run").exists()


def test_each_load_has_its_own_globals_and_classes(helper, tmp_path):
    (path := tmp_path / "f.pickle").write_bytes(pickled.dumps(helper.maker(1)))
    one, other = (pickled.load(path).__globals__ for _ in range(2))
    one["SEEN"].append(0)
    nets = (one["Net"], other["Net"], helper.Net)
    assert [net(1, 1).seen() for net in nets] == [1, 0, 0]


def test_a_module_that_cannot_be_copied_is_imported_from_its_folder(helper, tmp_path):
    code = "import threading\nLOCK = threading.Lock()\ndef make(site):\n    return LOCK.locked()"
    (tmp_path / "code/my_locked.py").write_text(code)
    (path := tmp_path / "f.pickle").write_bytes(pickled.dumps(import_module("my_locked").make))
    del sys.modules["my_locked"]
    sys.path.remove(str(tmp_path / "code"))
    assert pickled.load(path)(None) is False
    del sys.modules["my_locked"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "format version 2"),
        ({"python": "cpython 2.7"}, "by cpython 2.7"),
        (0, "not a"),
    ],
)
def test_a_file_from_another_release_or_python_is_refused(tmp_path, change, cause):
    header, _, body = pickled.dumps(len).partition(b"\n")
    header = json.dumps(change and json.loads(header) | change).encode()
    (tmp_path / "f.pickle").write_bytes(header + b"\n" + body)
    with pytest.raises(DflcError, match=cause):
        Source.parse(f"{tmp_path}/f.pickle:len").load()


def test_the_notebook_shows_the_attacker_s_fall(tmp_path, monkeypatch):
    for name in ("TMPDIR", "IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    notebook = nbformat.read(DOCS.parent / "examples/attacker.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    place = {"metadata": {"path": tmp_path}}
    NotebookClient(notebook, timeout=240, startup_timeout=240, resources=place).execute()

    (folder,) = tmp_path.glob("dflc-attacker-*")
    history = Cluster.open(folder).history()
    assert history[-1].trust[3] < 0.3 < 0.7 < min(history[2].trust[3], *history[-1].trust[:3])
    assert history[-1].metrics["accuracy"] > 0.9
    (plot,) = (out for out in notebook.cells[-1].outputs if out.output_type == "display_data")
    assert b64decode(plot.data["image/png"]).startswith(b"\x89PNG")
    assert b"def make(site)" in (folder / "node0/task/function.pickle").read_bytes()


def test_the_manual_s_code_runs_as_a_script_with_no_guard(tmp_path):
    (tmp_path / "script.py").write_text(blocks("python.md", "python"))
    options = {"cwd": tmp_path, "env": ENVIRONMENT, "capture_output": True, "text": True}
    result = subprocess.run([sys.executable, "script.py"], **options)
    assert result.returncode == 0, result.stderr
    assert Cluster.open(tmp_path / "run").round == 8
    losses = dict(line.split() for line in result.stdout.splitlines()[-3:-1])
    assert float(losses["d2ts"]) < float(losses["mean"]) / 2
