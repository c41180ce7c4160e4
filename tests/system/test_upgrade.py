"""What the release of format 1 stored opens whole, and goes on after `dflc upgrade`."""

import json
import os
import shutil
import tarfile
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from safetensors import safe_open
from safetensors.numpy import load, load_file, save, save_file

from dflc_node.errors import DflcError
from dflc_node.home.export import _describe
from dflc_node.home.home import Home
from dflc_node.ledger.genesis import Genesis
from dflc_node.ledger.state import Snapshot
from dflc_node.ledger.transition import Transition
from dflc_node.storage.ledger import encode_entries
from dflc_node.storage.records import RecordWriter
from dflc_node.wire.blobs import in_memory
from dflc_node.wire.messages import Certificate
from tests.system.commands import command, copy_cluster
from tests.system.harness import dflc, one_line

STOPPED_AT = {"clean": 6, "behind": 6, "far-behind": 6, "killed": 3}


@pytest.fixture
def released(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "released/format-1.tar.gz") as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(tmp_path / "released")
    return tmp_path / "released"


def succeeds(*arguments):
    result = command(*arguments)
    assert result.status == 0, result.said
    return result.said


def logged(home):
    return [json.loads(line) for line in (home / "rounds.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("name", ["clean", "behind", "killed"])
def test_an_old_home_opens_whole_in_every_reader(released, tmp_path, name):
    home = released / name / "node1"
    last, before = logged(home)[-1], {p: p.read_bytes() for p in home.rglob("*") if p.is_file()}
    status = json.loads(succeeds("status", home, "--json"))
    assert all(status[key] == last[key] for key in ("round", "state", "trust", "excluded"))
    assert last["model"] in succeeds("verify", home)
    succeeds("export", home, model := tmp_path / "model")
    assert last["model"] in succeeds("verify", model, "--genesis", home / "genesis.json")
    succeeds("init", tmp_path / "new", "--nodes=2", "--from", home)
    assert Home(tmp_path / "new/node0").genesis.start.model == last["model"]
    succeeds("backup", home, tmp_path / "backup")
    assert before == {p: p.read_bytes() for p in home.rglob("*") if p.is_file()}


def test_old_records_exports_and_fusion_models_open(released):
    succeeds("report", released / "clean")
    assert "through round 6" in (released / "clean/report.html").read_text()
    succeeds("export", released / "clean/node0", again := released / "again")
    before = (released / "round-6.safetensors").read_bytes()
    assert save(load(again.read_bytes())) == save(load(before))
    with (
        safe_open(again, "numpy") as new,
        safe_open(released / "round-6.safetensors", "numpy") as old,
    ):
        assert new.metadata() == old.metadata() | {"format": "pt"}
    from fusion_models import Model, deciding, read_reports

    reports = read_reports(released / "reports.csv")
    for kind in ("export", "model"):
        model = Model.load(released / f"fusion-{kind}.safetensors")
        found = deciding.decide_file(model, reports, model.window_for(len(reports.items)))
        rows = (released / f"fusion-{kind}.csv").read_text().splitlines()[1:]
        assert found == pytest.approx([float(row.split(",")[2]) for row in rows], abs=1e-5)


def test_run_on_an_old_home_says_what_to_do(released):
    assert "run `dflc upgrade" in one_line(dflc("run", released / "clean/node0"), 2)


@pytest.mark.parametrize(
    ("name", "by"),
    [
        ("clean", "home"),
        ("behind", "home"),
        ("far-behind", "home"),
        ("killed", "home"),
        ("far-behind", "folder"),
    ],
)
def test_the_cluster_goes_on_with_its_rounds_model_exclusions_and_records(
    released, cluster, tmp_path, name, by
):
    nodes, start = copy_cluster(cluster, released / name)
    last, first = STOPPED_AT[name], nodes.folder / "genesis.json"
    before, ledger = (
        [logged(nodes.home(i)) for i in range(4)],
        (nodes.home(0) / "ledger").read_bytes(),
    )
    for target in [nodes.folder] if by == "folder" else map(nodes.home, range(4)):
        late = "behind" in name and target == nodes.home(1)
        succeeds("upgrade", target, *["--from", released / "round-6.safetensors"] * late)
    assert len({Home(nodes.home(i)).genesis.digest for i in range(4)}) == 1
    assert (nodes.home(0) / "ledger-format-1").read_bytes() == ledger
    assert before[0][-1]["state"] in succeeds("status", nodes.home(1), "--json")
    succeeds("export", nodes.home(1), handover := tmp_path / "handover")

    start(None, "--rounds", last + 3)
    assert nodes.statuses() == [0] * 4
    for index in range(4):
        lines = logged(nodes.home(index))
        assert lines[: len(before[index])] == before[index]
        assert [line["round"] for line in lines[-4:]] == list(range(last, last + 4))
        assert len(lines) == last + 3 or (name, by, index) == ("far-behind", "home", 1)
        assert lines[-1]["excluded"] == before[0][-1]["excluded"]
        assert lines[-1]["metrics"]["loss"] < before[0][-1]["metrics"]["loss"]
        assert lines[-1]["model"] in succeeds("verify", nodes.home(index), "--genesis", first)
    succeeds("export", nodes.home(1), later := tmp_path / "later")
    for genesis in (first, nodes.home(1) / "genesis.json"):
        assert f"round {last}," in succeeds("verify", handover, "--genesis", genesis)
        assert f"round {last + 3}," in succeeds("verify", later, "--genesis", genesis)
    for round in (0, 2, last) if name != "killed" else (0, last):
        assert f"of round {round} " in succeeds("export", nodes.home(1), later, "--round", round)
    assert "nothing to do" in succeeds("upgrade", nodes.folder)
    succeeds("report", nodes.home(1))


def test_trust_outlives_the_upgrade(released):
    old = Home(released / "clean/node0")
    genesis = old.genesis.upgraded(replace(old.ledger().state(6), trust=(1, 0.1, 1, 0)))
    transition, model = Transition(genesis, in_memory), in_memory([bytes(genesis.layout.nbytes)])
    update = in_memory(transition.payloads.write_change(np.ones(genesis.layout.values, "f"), 1))
    after = transition.apply(
        Snapshot(genesis.state, {genesis.state.model: model}), dict.fromkeys(range(3), update)
    )
    assert after.state.trust[1] == pytest.approx(0.1 + 0.2 * 0.9)


def test_members_that_upgraded_at_different_rounds_are_told_so_and_can_mend_it(released, cluster):
    nodes, start = copy_cluster(cluster, released / "behind")
    for index in range(4):
        succeeds("upgrade", nodes.home(index))
    start([0, 1])
    nodes.wait(lambda: "after round 5 and this node after round 6" in nodes.log(0), "the refusal")
    nodes.wait(lambda: "after round 6 and this node after round 5" in nodes.log(1), "the refusal")
    nodes.kill(1)
    succeeds("upgrade", nodes.home(1), "--from", released / "round-6.safetensors")
    start([1, 2, 3])
    nodes.reach(8)
    assert len(nodes.history()) >= 8


def unfinish(home):
    """As a kill just before the last round's certificate was stored would have left it."""
    entries = list(Home(home).ledger().entries())
    writer = RecordWriter(home / "ledger", len(b"dflc ledger 1\n"))
    writer.append(encode_entries(e for e in entries if type(e) is not Certificate or e.round < 6))
    writer.close()
    shutil.copytree(home.parents[1] / "behind/node1/blobs", home / "blobs", dirs_exist_ok=True)
    lines = (home / "rounds.jsonl").read_text().splitlines(keepends=True)
    (home / "rounds.jsonl").write_text("".join(lines[:5]))


def test_a_state_past_the_last_final_one_is_not_dropped_unasked(released):
    folder = released / "clean"
    for index in range(4):
        unfinish(folder / f"node{index}")
    refused = command("upgrade", folder / "node0")
    assert refused.status == 2 and "pass it with --from" in refused.said
    assert "at round 6" in succeeds("upgrade", folder)
    assert "round 6," in succeeds("verify", folder / "node2")


def test_an_export_of_an_earlier_round_or_another_cluster_upgrades_nothing(released, tmp_path):
    for source, cause in (
        ("behind/node1", "round 6 is final"),
        ("killed/node0", "another cluster"),
    ):
        succeeds("export", released / source, tmp_path / source[0])
        assert cause in command("upgrade", released / "clean", "--from", tmp_path / source[0]).said
    assert Home(released / "clean/node0").genesis.document.format == 1


def test_an_upgrade_that_is_cut_short_anywhere_can_be_run_again(released, tmp_path, monkeypatch):
    fsync, model = os.fsync, logged(released / "clean/node0")[-1]["model"]
    for stop in count():
        home, syncs = shutil.copytree(released / "clean/node0", tmp_path / f"{stop}"), count()

        def cut(descriptor, stop=stop, syncs=syncs):
            if next(syncs) == stop:
                raise OSError(5, "the power went")
            fsync(descriptor)

        with monkeypatch.context() as patched:
            patched.setattr(os, "fsync", cut)
            if command("upgrade", home).status == 0:
                break
        assert model[:12] in succeeds("export", home, tmp_path / "model")
        succeeds("upgrade", home)
        assert model in succeeds("verify", home)
        assert Home(home).genesis.previous
    assert stop > 8


def test_a_forged_upgrade_proves_nothing(released, tmp_path):
    """Anyone can write a genesis that names the first one, with any model as its start."""
    old = Home(released / "clean/node0")
    succeeds("export", old.path, path := tmp_path / "model", "--round=0")
    forged = old.genesis.upgraded(replace(old.genesis.state, round=99))
    with safe_open(path, "numpy") as file:
        assert "upgraded" not in file.metadata()["dflc"]
    save_file(
        load_file(path), path, {"dflc": _describe(forged, [forged.state], None, adapter=False)}
    )
    assert "does not hold" in command("verify", path, "--genesis", old.path / "genesis.json").said
    text = json.loads(forged.text)
    text["members"] = text["members"][:1]
    with pytest.raises(DflcError, match="no upgrade of the genesis"):
        Genesis(json.dumps(text).encode())
