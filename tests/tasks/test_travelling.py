"""What goes into a home with a task's code."""

import sys

import pytest

from dflc_node.errors import DflcError
from dflc_node.home.home import Home
from dflc_node.membership.bootstrap import Plan, addresses_for, found
from dflc_node.tasks.sources import Source, located

MAKE = "import torch, dflc_node as d\nmake = lambda _: d.TorchTask(torch.nn.Linear(1, 1), id)\n"


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


def taken(task):
    return set(map(str, Source.parse(located(task)).files()))


def test_small_files_that_the_code_names_go_and_others_stay(write):
    code = (
        "import helper\nopen('config.yaml'), open(f'site{0}.csv'), Path('vocab') / name, 'big.npz'"
    )
    going = {
        "script.py": code,
        "helper.py": "",
        "config.yaml": "",
        "site0.csv": "",
        "vocab/a.txt": "",
    }
    write(going | {"credentials.json": "", ".env": "", "other.py": "", "big.npz": "x" * 2**21})
    assert taken("script.py:make") == going.keys()


@pytest.mark.parametrize("task", ["pack.inner.task:make", "pack/inner/task.py:make"])
def test_a_package_goes_whole(write, task):
    going = {
        "pack/__init__.py": "",
        "pack/inner/__init__.py": "",
        "pack/inner/task.py": "",
        "pack/x.json": "",
    }
    write(going | {"pack/.secret": "", "pack/env/pyvenv.cfg": "", "notes.txt": ""})
    assert taken(task) == going.keys()


def test_a_large_file_that_is_sought_beside_the_code_is_refused(write):
    code = "HERE = Path(__file__).parent\ndef train(): return load(HERE / 'big.npz')"
    write({"script.py": code, "big.npz": "x" * 2**21})
    with pytest.raises(DflcError, match=r"big\.npz beside its own code.*site\.data"):
        taken("script.py:make")


def test_init_builds_the_task_as_the_homes_will(write, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    write({"pack/__init__.py": "", "pack/net.py": MAKE, "pack/task.py": "from .net import make"})
    found(tmp_path / "good", Plan.of("pack.task:make", (), None), addresses_for(1, None, 7400))
    assert Home(tmp_path / "good/node0").settings().task.endswith("node0/task/pack/task.py:make")

    write({"sly.py": MAKE + "open(__file__[:-2] + 'cf' + 'g')", "sly.cfg": ""})
    with pytest.raises(DflcError, match=f"{tmp_path}/sly.cfg.*only the small files"):
        found(tmp_path / "bad", Plan.of("sly.py:make", (), None), addresses_for(1, None, 7400))
