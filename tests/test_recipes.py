"""The recipes of docs/contributing.md, followed to the letter in a copy of the project."""

import json
import re
import shutil
import subprocess
import sys

from tests.system.harness import ENVIRONMENT
from tests.test_docs import DOCS, blocks, run_commands

PAGE = "contributing.md"


def sections(language, heading):
    _, *parts = re.split(rf"^{heading} (\S+)\n", blocks(PAGE, language), flags=re.MULTILINE)
    return zip(parts[::2], parts[1::2], strict=True)


def follow(project):
    for name, code in sections("python", "#"):
        (project / name).write_text(code)
    for name, hunk in sections("diff", "---"):
        lines, text = hunk.splitlines(keepends=True), (project / name).read_text()
        before = "".join(line[1:] for line in lines if line[0] != "+")
        assert text.count(before) == 1, (name, before)
        (project / name).write_text(text.replace(before, "".join(line[1:] for line in lines)))


def test_a_new_rule_flag_and_task_work(tmp_path, monkeypatch):
    project = tmp_path / "project"
    for name in ("dflc_node", "fusion_models", "docs", "tests"):
        shutil.copytree(DOCS.parent / name, project / name)
    shutil.copy(DOCS.parent / "pyproject.toml", project)
    follow(project)
    monkeypatch.setitem(ENVIRONMENT, "PYTHONPATH", str(project))
    for check in (
        ["ruff", "check", "dflc_node"],
        ["ruff", "format", "--check", "dflc_node"],
        ["pytest", "tests/test_docs.py", "tests/aggregation", "-k", "is_listed or shortest"],
    ):
        subprocess.run([sys.executable, "-m", *check], cwd=project, env=ENVIRONMENT, check=True)
    run_commands(PAGE, tmp_path)

    def rounds(cluster):
        lines = (tmp_path / cluster / "node0/rounds.jsonl").read_text().splitlines()
        return list(map(json.loads, lines))

    assert any("opposes" in why for why in rounds("ruled")[-1]["reasons"])
    assert "opposes" in rounds("shifted")[-1]["reasons"][3]
    assert rounds("fitted")[-1]["metrics"]["loss"] < 0.01
