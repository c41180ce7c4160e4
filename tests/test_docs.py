"""The manual cannot drift from the code: its commands run, and its tables are complete."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from pydantic import BaseModel
from typer.main import get_command

from dflc_node.byzantine.catalogue import KINDS
from dflc_node.cli.main import app
from dflc_node.cluster.ports import free_ports
from dflc_node.home.settings import Local
from dflc_node.lab.reproduce.catalogue import ENTRIES
from dflc_node.ledger.settings import Agreed
from dflc_node.tasks.catalogue import TASKS
from tests.system.harness import DFLC, ENVIRONMENT, dflc

DOCS = Path(__file__).parent.parent / "docs"


def blocks(page, language):
    found = re.findall(
        r"^```(\w*)\n(.*?)^```$", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE
    )
    return "".join(text for marked, text in found if marked == language)


def run_commands(page, folder):
    run(blocks(page, "").splitlines(), folder)


def run(commands, folder):
    for _, *arguments in (shlex.split(line, comments=True) for line in commands):
        ports = ["--base-port", free_ports(14)] * (arguments[0] == "init")
        result = dflc(*arguments, *ports, cwd=folder)
        assert result.returncode == 0, (arguments, result.stderr)


@pytest.mark.parametrize(
    "page",
    [
        "running.md",
        "byzantine.md",
        "recovery.md",
        "membership.md",
        "fusion.md",
        "simulating.md",
        "federation.md",
    ],
)
def test_the_commands_run(page, tmp_path):
    run_commands(page, tmp_path)


def test_the_tutorial_leads_from_the_demo_to_four_hosts(tmp_path):
    """The hosts are loopback addresses, and stand-ins for ssh and scp give each a folder."""
    run_commands("tutorial.md", tmp_path)
    assert "excluded in round" in (tmp_path / "first/report.html").read_text()
    addresses = f"127.0.0.2,127.0.0.3,127.0.0.4,127.0.0.5 --base-port {free_ports(8)}"
    script = f"""
        dflc() {{ {shlex.join(DFLC)} "$@"; }}
        ssh() {{ [ $1 != -n ] || shift; (cd $1 && shift && "$@"); }}
        scp() {{ cp "${{@/://}}"; }}
        mkdir host0 host1 host2 host3
    """ + blocks("tutorial.md", "bash").replace("host0,host1,host2,host3", addresses)
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=ENVIRONMENT, check=True)
    assert "The 4 homes that were compared agree" in (tmp_path / "lab/report.html").read_text()
    assert (tmp_path / "host0/dflc-home").stat().st_mode & 0o077 == 0


def test_the_commands_of_the_readme_run(tmp_path):
    commands = re.findall(r"^dflc .*", blocks("../README.md", ""), re.MULTILINE)
    assert commands
    run([line.replace("--nodes 4", "--nodes 4 --task synthetic") for line in commands], tmp_path)


def commands_below(group, *path):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands_below(command, *path, name)
        else:
            yield [*path, name], command


def test_every_command_has_an_example_with_options_that_exist():
    for path, command in commands_below(get_command(app)):
        example = shlex.split(command.help.partition("Example:")[2])
        assert example[: len(path) + 1] == ["dflc", *path]
        known = {name for parameter in command.params for name in parameter.opts}
        assert {word for word in example if word.startswith("--")} <= known


def test_the_shell_completes_commands():
    asking = {"_DFLC_COMPLETE": "complete_bash", "COMP_WORDS": "dflc rep", "COMP_CWORD": "1"}
    assert dflc(env=ENVIRONMENT | asking).stdout.split() == ["report", "reproduce"]


def test_links_lead_somewhere():
    for page in (DOCS.parent / "README.md", *DOCS.glob("*.md")):
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]


def test_every_experiment_is_listed():
    assert all(f"`{name}`" in (DOCS / "papers.md").read_text() for name in ENTRIES)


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
