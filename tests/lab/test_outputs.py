"""Commands overwrite only their own earlier results, and print their help as it was written."""

import json

import pytest
from safetensors.torch import save_file
from typer.main import get_command
from typer.testing import CliRunner

from dflc_node.cli import fusion
from dflc_node.cli.main import app
from dflc_node.errors import UsageError
from fusion_models import Model, writing


def test_sources_replace_only_sources_and_that_is_checked_first(tmp_path, capfd):
    reports, keys, sources = (tmp_path / name for name in ("r.csv", "keys.json", "s.csv"))
    keys.write_text("secret")
    reports.write_text("a,b\n1,maybe\n")
    with pytest.raises(UsageError, match="another name with --sources"):
        fusion.decide(reports, sources=keys)
    with pytest.raises(UsageError):
        fusion.decide(reports, sources=sources)
    assert (keys.read_text(), sources.exists()) == ("secret", False)
    for names in ("a,b,c", "x,y,z"):
        reports.write_text(f"{names}\n1,1,0\n")
        fusion.decide(reports, sources=sources)
    assert sources.read_text().splitlines()[1].startswith("x,")


def test_training_does_not_replace_a_cluster_s_export(tmp_path):
    options = {"network": "small", "sensors": 20, "window": 4}
    described = json.dumps({"format": 1, "task": "fusion", "options": options})
    network = Model.blank("small", range(20, 21), range(4, 5)).network
    save_file(network.state_dict(), target := tmp_path / "m.safetensors", {"dflc": described})
    with pytest.raises(UsageError, match="exported model"):
        fusion.train(target, steps=1)


def test_an_interrupted_generate_leaves_no_part_of_a_file(tmp_path, monkeypatch):
    def rows(*_, **__):
        yield "item", "state"
        raise KeyboardInterrupt

    monkeypatch.setattr(writing, "generated", rows)
    with pytest.raises(KeyboardInterrupt):
        fusion.generate(tmp_path / "r.csv")
    assert not [*tmp_path.iterdir()]


def paths(command, *path):
    yield path
    for name, below in getattr(command, "commands", {}).items():
        yield from paths(below, *path, name)


def test_no_help_shows_an_escaped_bracket():
    text = "".join(CliRunner().invoke(app, [*p, "--help"]).output for p in paths(get_command(app)))
    assert "[required]" in text and "\\[" not in text
