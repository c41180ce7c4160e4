"""Each kind of file is harmed in each way, in one home and in all, and then every command runs.

None may give another model than the last final one with status 0, overwrite or delete a good
model, or get an honest node excluded.
"""

import json
import random
import shutil
from itertools import product

import pytest

from dflc_node.home.home import Home
from tests.system.commands import command, copy_cluster
from tests.system.harness import Nodes

LAST = 6
FILES = {
    **{name: lambda _, name=name: name for name in ("genesis.json", "node.toml", "keys.json")},
    **{name: lambda _, name=name: name for name in ("tls.pem", "ledger", "rounds.jsonl")},
    "segment": lambda state: f"journal/{state.round:012}.wal",
    "next segment": lambda state: f"journal/{state.round + 1:012}.wal",
    "standing": lambda _: "journal/observing.json",
    "model": lambda state: f"blobs/{state.model.hex()}",
    "history": lambda state: f"blobs/{state.history.hex()}",
    "payload": lambda state: f"blobs/{state.latest[1].hex()}",
    "kept model": lambda _: "models/4",
}
IDENTITY = ("genesis.json", "node.toml", "keys.json", "tls.pem")  # no peer can mend these
HARMS = ("flip", "truncate", "delete", "roll back")
CASES = list(product(FILES, ("one", "all")))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Stopped after round 6, with a copy from round 3 beside it."""
    folder = tmp_path_factory.mktemp("damage")
    settings = ("task.megabytes=0.002", "keep_every=4", "grace.floor=60", "grace.join=600")
    with Nodes(folder / "now", 4, *settings) as nodes:
        nodes.forked = True
        for rounds in (3, LAST):
            nodes.start(None, "--rounds", rounds)
            assert nodes.statuses() == [0] * 4
            if rounds < LAST:
                shutil.copytree(nodes.folder, folder / "earlier")
    assert command("export", nodes.home(0), folder / "good.safetensors").status == 0
    assert command("backup", nodes.home(0), folder / "good.tar").status == 0
    return nodes


def do_harm(trained, home, file, harm, rng):
    ledger = Home(trained.folder / home.name).ledger()
    path = home / FILES[file](ledger.state(LAST))
    data = path.read_bytes()
    path.unlink()  # a kept model may share its file with a blob
    if harm == "flip":
        # Not to another digit in node.toml, which would be a valid address of somebody else's.
        place, bit = rng.randrange(len(data)), 128 if file == "node.toml" else 1 << rng.randrange(8)
        path.write_bytes(data[:place] + bytes([data[place] ^ bit]) + data[place + 1 :])
    elif harm == "truncate":
        path.write_bytes(data[: rng.randrange(len(data))])
    elif harm == "roll back":
        earlier = trained.folder.with_name("earlier") / home.name
        if "segment" in file:
            shutil.rmtree(home / "journal")
            shutil.copytree(earlier / "journal", home / "journal")
        else:
            old = earlier / FILES[file](ledger.state(3))
            path.write_bytes(old.read_bytes() if old.exists() else (home / "ledger").read_bytes())


def check_readers(trained, home, scratch):
    """Return whether a model of the last final round can be had from that home."""
    model, good = trained.lines(0)[-1]["model"], trained.folder.parent
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    export = shutil.copy(good / "good.safetensors", scratch)
    backup = shutil.copy(good / "good.tar", scratch)

    status, verdict = command("status", home, "--json"), command("verify", home)
    assert status.status or json.loads(status.said)["model"] == model
    assert verdict.status or model in verdict.said
    exported = command("export", home, export)
    assert model in command("verify", export, "--genesis", trained.folder / "genesis.json").said
    if not command("init", scratch / "new", "--nodes=1", "--from", home).status:
        assert Home(scratch / "new/node0").genesis.start.model == model
    command("backup", home, backup)
    restored = command("restore", backup, scratch / "restored")
    assert restored.status == 0, restored.said
    assert model in command("verify", scratch / "restored").said
    command("upgrade", home)
    return exported.status == 0 or f"--round {LAST}" in exported.said


@pytest.mark.parametrize("file", FILES)
def test_no_reader_gives_or_leaves_another_model(trained, tmp_path, file):
    rng = random.Random(file)
    for harm in (*HARMS, "flip", "flip", "truncate"):
        shutil.rmtree(home := tmp_path / "node0", ignore_errors=True)
        shutil.copytree(trained.home(0), home)
        do_harm(trained, home, file, harm, rng)
        whole = check_readers(trained, home, tmp_path / "scratch")
        assert whole or file in (*IDENTITY, "ledger", "model"), harm


def run_harmed(trained, cluster, tmp_path, file, scope, harm):
    nodes, start = copy_cluster(cluster, trained.folder)
    rng, harmed = random.Random(f"{file} {scope} {harm}"), range(4 if scope == "all" else 1)
    for index in harmed:
        do_harm(trained, nodes.home(index), file, harm, rng)
    whole = [check_readers(trained, nodes.home(i), tmp_path / "scratch") for i in harmed]
    start(None, "--rounds", LAST + 2, "--set=linger=1")
    if file in IDENTITY:  # whoever is left may wait for the others for good
        nodes.wait(lambda: all(settled(nodes, index) for index in range(4)), "the starts")
        nodes.kill(*range(4))
    else:
        assert set(nodes.statuses()) <= ({0} if scope == "one" else {0, 1})
    for index, process in nodes.processes.items():
        assert "Traceback" not in nodes.log(index)
        if process.poll() == 0:
            status = json.loads(command("status", nodes.home(index), "--json").said)
            assert (status["round"], status["excluded"]) == (LAST + 2, [])
            assert nodes.history([index])[:LAST] == trained.history()
        elif file not in IDENTITY:
            assert "init DIR --nodes N --from HOME" in nodes.alarms(index)[-1]
            still = command("export", nodes.home(index), tmp_path / f"{index}", "--round", LAST)
            assert still.status == 0 or not whole[index]


def settled(nodes, index):
    return nodes.processes[index].poll() is not None or " starts after " in nodes.log(index)


@pytest.mark.parametrize(("file", "scope"), CASES)
def test_nodes_mend_their_homes_or_stop_and_say_how_to_go_on(
    trained, cluster, tmp_path, file, scope
):
    harm = HARMS[CASES.index((file, scope)) * 3 // 2 % len(HARMS)]
    run_harmed(trained, cluster, tmp_path, file, scope, harm)


@pytest.mark.soak
@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize(("file", "scope"), CASES)
def test_so_they_do_after_every_harm(trained, cluster, tmp_path, file, scope, harm):
    run_harmed(trained, cluster, tmp_path, file, scope, harm)


def test_a_node_that_lost_its_last_round_exits_0_only_once_it_has_it_again(trained, cluster):
    nodes, start = copy_cluster(cluster, trained.folder)
    ledger = bytearray((nodes.home(0) / "ledger").read_bytes())
    ledger[60] ^= 1
    (nodes.home(0) / "ledger").write_bytes(ledger)
    do_harm(trained, nodes.home(1), "model", "delete", None)
    assert command("status", nodes.home(0)).said.endswith(f"that of --round {LAST}")
    start(None, "--rounds", LAST, "--set=linger=600")
    assert nodes.statuses() == [0] * 4
    for index in (0, 1):
        assert f"round {LAST}," in command("verify", nodes.home(index)).said
        assert nodes.lines(index) == trained.lines(index)
    assert (nodes.home(0) / "ledger.damaged").read_bytes() == ledger


def test_an_older_copy_of_a_home_replaces_no_later_export_or_backup(trained, tmp_path):
    folder = trained.folder.parent
    for verb, name in (("export", "good.safetensors"), ("backup", "good.tar")):
        result = command(verb, folder / "earlier/node0", shutil.copy(folder / name, tmp_path))
        assert result.status == 2 and f"holds round {LAST}" in result.said
        assert (tmp_path / name).read_bytes() == (folder / name).read_bytes()


def test_a_torn_copy_names_its_newest_whole_round(trained, tmp_path):
    home = shutil.copytree(
        trained.home(0), tmp_path / "home", ignore=lambda *_: ["blobs", "models"]
    )
    shutil.copytree(trained.folder.with_name("earlier") / "node0/blobs", home / "blobs")
    assert command("export", home, tmp_path / "model").said.endswith("that of --round 3")
    model = trained.lines(0)[2]["model"]
    assert model[:12] in command("export", home, tmp_path / "model", "--round=3").said
    assert command("init", tmp_path / "new", "--nodes=1", "--from", home, "--round=3").status == 0
    assert Home(tmp_path / "new/node0").genesis.start.model == model


@pytest.mark.parametrize("edit", ["remove", "garble", "repeat", "false trust", "cut"])
def test_no_edit_of_the_round_log_costs_the_other_lines_their_metrics(trained, cluster, edit):
    nodes, start = copy_cluster(cluster, trained.folder)
    first, *rest = (path := nodes.home(0) / "rounds.jsonl").read_bytes().splitlines(keepends=True)
    edited = {
        "remove": rest,
        "garble": [first[:50] + b"\xff\n", *rest],
        "repeat": [first, first, *rest],
        "false trust": [first.replace(b'"trust":[', b'"trust":[7,'), *rest],
        "cut": [first, *rest, rest[-1][:30]],
    }[edit]
    path.write_bytes(b"".join(edited))
    start([0], "--rounds", LAST, "--set=linger=0")
    assert nodes.statuses() == [0]
    assert nodes.history([0]) == trained.history()
    assert nodes.lines(0)[1:] == trained.lines(0)[1:]
    assert (nodes.home(0) / "rounds.jsonl.damaged").exists() == (edit != "cut")
