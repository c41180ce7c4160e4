"""The manual cannot drift from the code: its commands run, and its tables are complete."""

import json
import re
import shlex
from pathlib import Path

import pytest
from pydantic import BaseModel

from dflc_node.byzantine.catalogue import KINDS
from dflc_node.lab.cluster import free_ports
from dflc_node.ledger.settings import Agreed
from dflc_node.node.settings import Local
from dflc_node.tasks.catalogue import TASKS
from tests.system.harness import dflc

DOCS = Path(__file__).parent.parent / "docs"


def blocks(page, language):
    found = re.findall(
        r"^```(\w*)\n(.*?)^```$", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE
    )
    return "".join(text for marked, text in found if marked == language)


def run_commands(page, folder):
    for _, *arguments in map(shlex.split, blocks(page, "").splitlines()):
        ports = ["--base-port", free_ports(14)] * (arguments[0] == "init")
        result = dflc(*arguments, *ports, cwd=folder)
        assert result.returncode == 0, (arguments, result.stderr)


@pytest.mark.parametrize(
    "page",
    ["running.md", "byzantine.md", "recovery.md", "membership.md", "fusion.md", "simulating.md"],
)
def test_the_commands_run(page, tmp_path):
    run_commands(page, tmp_path)


def test_a_script_and_a_flower_client_learn(tmp_path):
    _, *parts = re.split(r"^# (\w+\.py)$", blocks("own-model.md", "python"), flags=re.MULTILINE)
    for name, code in zip(parts[::2], parts[1::2], strict=True):
        (tmp_path / name).write_text(code)
    run_commands("own-model.md", tmp_path)
    for cluster in ("mine", "moved"):
        last = json.loads((tmp_path / cluster / "node0/rounds.jsonl").read_text().splitlines()[-1])
        assert last["metrics"]["accuracy"] > 0.85


def test_the_fusion_example_prints_what_it_says(capsys):
    code = blocks("fusion.md", "python")
    exec(code)
    said = [float(number) for number in re.findall(r"# about (\S+)", code)]
    assert list(map(float, capsys.readouterr().out.split())) == pytest.approx(said, abs=0.004)


def rows(model, prefix=""):
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from rows(field.annotation, f"{prefix}{name}.")
        elif field.default != {}:
            default = "" if field.is_required() or field.default is None else f"`{field.default}`"
            yield f"| `{prefix}{name}` | {default} | {field.description}"


def test_every_setting_is_listed_with_its_default():
    expected = [*rows(Agreed), *rows(Local)]
    for task in TASKS.values():
        expected += [*rows(task.agreed, "task."), *rows(task.local, "site.")]
    listed = re.findall(r"^\| `.*", (DOCS / "settings.md").read_text(), re.MULTILINE)
    assert [line[: len(row)] for line, row in zip(listed, expected, strict=True)] == expected


def test_every_behaviour_is_listed():
    assert re.findall(r"^\| `(\S+)`", (DOCS / "byzantine.md").read_text(), re.MULTILINE) == list(
        KINDS
    )
