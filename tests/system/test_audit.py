"""status, export, verify and membership changes, on a cluster that really ran."""

import json
import random
import re
import shutil
import stat

import numpy as np
import pytest
from msgspec.structs import replace
from safetensors.numpy import load_file

from dflc_node.errors import DflcError
from dflc_node.home.export import export, verify_export
from dflc_node.home.home import Home
from dflc_node.home.verify import verify_home
from dflc_node.storage.ledger import encode_entries
from dflc_node.storage.records import RecordWriter, preamble
from dflc_node.wire.messages import Certificate
from tests.system.harness import Nodes, dflc, one_line


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    settings = ("task.megabytes=0.0002", "keep_every=2", "codec=int16")
    with Nodes(tmp_path_factory.mktemp("trained"), 4, *settings) as nodes:
        nodes.start(None, "--rounds", 5)
        assert nodes.statuses() == [0] * 4
        return nodes


@pytest.fixture
def home(trained, tmp_path):
    return Home(shutil.copytree(trained.home(0), tmp_path / "home"))


def test_they_work_beside_a_running_node(cluster, tmp_path):
    nodes, model = cluster(1), tmp_path / "model.safetensors"
    nodes.start()
    nodes.reach(2)
    status = json.loads(dflc("status", nodes.home(0), "--json").stdout)
    assert (status["running"], status["pid"]) == (True, nodes.processes[0].pid)
    assert dflc("verify", nodes.home(0)).stdout.startswith("OK")
    assert dflc("export", nodes.home(0), model).returncode == 0
    verdict = dflc("verify", model, "--genesis", nodes.folder / "genesis.json").stdout
    nodes.reach(nodes.round(0) + 2)
    nodes.kill(0)
    assert any(
        f"round {line['round']}, model {line['model']}" in verdict for line in nodes.lines(0)
    )
    assert status["model"] == nodes.lines(0)[status["round"] - 1]["model"]
    assert "not running" in dflc("status", nodes.home(0)).stdout


def test_any_changed_byte_in_an_export_is_refused(home, tmp_path):
    path = tmp_path / "model.safetensors"
    state = export(home, path)
    assert verify_export(path, home.genesis)[0] == state
    whole, rng = path.read_bytes(), random.Random(0)
    for place in range(len(whole)):
        changed = whole[place] ^ 1 << rng.randrange(8)
        path.write_bytes(whole[:place] + bytes([changed]) + whole[place + 1 :])
        with pytest.raises(DflcError):
            verify_export(path, home.genesis)


def test_any_changed_byte_in_the_ledger_or_a_kept_model_is_refused(home, trained):
    verify_home(home, home.genesis)
    model = home.path / "blobs" / trained.lines(0)[-1]["model"]
    for path, stride in ((home.path / "ledger", 7), (model, 50), (home.path / "models/2", 50)):
        whole = path.read_bytes()
        for place in (*range(0, len(whole), stride), len(whole) - 1):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ 2]) + whole[place + 1 :])
            with pytest.raises(DflcError):
                verify_home(home, home.genesis)
        path.write_bytes(whole)


@pytest.mark.parametrize("forgery", ["too few", "repeated", "other state"])
def test_a_forged_ledger_with_right_checksums_is_refused(home, forgery):
    entries = list(home.ledger().entries())
    if forgery == "other state":
        entries[0] = replace(entries[0], trust=(0.5,) * 4)
    else:
        place = next(i for i, entry in enumerate(entries) if isinstance(entry, Certificate))
        signatures = entries[place].signatures[:1] * (2 if forgery == "repeated" else 1)
        entries[place] = replace(entries[place], signatures=signatures)
    writer = RecordWriter(home.path / "ledger", len(preamble("ledger")))
    for entry in entries:
        writer.append(encode_entries([entry]))
    writer.close()
    assert "round" in one_line(dflc("verify", home.path), 1)


def test_another_clusters_genesis_is_refused(home, cluster, tmp_path):
    export(home, tmp_path / "model")
    other = cluster(4, "task.megabytes=0.0002").folder / "genesis.json"
    for target in (tmp_path / "model", home.path):
        assert "another cluster" in one_line(dflc("verify", target, "--genesis", other), 1)


def test_a_kept_model_can_be_exported_and_a_pruned_one_cannot(home, trained, tmp_path):
    assert export(home, tmp_path / "old", 2).model.hex() == trained.lines(0)[1]["model"]
    assert verify_export(tmp_path / "old", home.genesis)[0].round == 2
    with pytest.raises(DflcError, match="not kept"):
        export(home, tmp_path / "old", 1)
    with pytest.raises(DflcError, match="not a dflc export"):
        export(home, home.path / "keys.json")


@pytest.mark.parametrize("name", ["genesis.json", "keys.json", "node.toml"])
def test_an_unknown_format_is_refused_by_name(home, name):
    text = (home.path / name).read_text()
    (home.path / name).write_text(re.sub(r'(format":|format =) \d', r"\1 9", text))
    assert f"{name} has format version 9" in one_line(dflc("run", home.path), 1)


def test_keys_are_private_and_appear_nowhere_else(trained, tmp_path):
    home = Home(trained.home(0))
    export(home, tmp_path / "model")
    private = {home.path / "keys.json", home.path / "tls.pem"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in private} == {0o600}
    others = {path for path in (*trained.folder.rglob("*"), tmp_path / "model") if path.is_file()}
    public = b"".join(path.read_bytes() for path in others - private)
    public += (dflc("status", home.path, "--json").stdout + repr(home.keys)).encode()
    for secret in (home.keys.signing, home.keys.coin):
        assert secret.encode() not in public and bytes.fromhex(secret) not in public
    assert home.keys.tls.splitlines()[1].encode() not in public


def test_four_become_seven_and_train_on_from_the_same_model(trained, cluster, tmp_path):
    nodes = cluster(7, task=None)
    made = dflc(
        "init", nodes.folder, "--nodes", 7, "--from", trained.home(2), "--base-port", nodes.port
    )
    assert made.returncode == 0, made.stderr
    old, new = Home(trained.home(2)), Home(nodes.home(6))
    export(old, tmp_path / "old")
    export(new, tmp_path / "new")
    np.testing.assert_equal(load_file(tmp_path / "old"), load_file(tmp_path / "new"))
    assert (new.genesis.settings, new.settings().keep_every) == (old.genesis.settings, 2)
    assert not {m.coin for m in old.genesis.membership.voters} & {
        m.coin for m in new.genesis.membership.voters
    }
    assert dflc("up", nodes.folder, "--rounds", 2).returncode == 0
    assert len(nodes.history()) == 2
    assert nodes.lines(0)[-1]["metrics"]["loss"] < trained.lines(0)[-1]["metrics"]["loss"]


def test_a_new_membership_is_not_made_from_a_damaged_model(home, trained, tmp_path):
    (home.path / "blobs" / trained.lines(0)[-1]["model"]).write_bytes(bytes(200))
    result = dflc("init", tmp_path / "new", "--nodes", 4, "--from", home.path)
    assert "does not match its hash" in one_line(result, 1)
    assert not (tmp_path / "new").exists()
