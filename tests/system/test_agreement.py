"""Whole clusters agree, whatever their size, settings and order of starting."""

import re

import pytest
import torch
from safetensors.torch import load_file

from fusion_models import Model, generate, table_rows
from fusion_models.networks import PaperNetwork
from tests.system.harness import dflc
from tests.test_docs import DOCS


@pytest.mark.parametrize("count", [1, 2, 4, 5, 7, 13])
def test_clusters_agree_and_exclude_their_equivocators(cluster, count):
    nodes, faulty = cluster(count), (count - 1) // 3
    liars = list(range(1, count, 3))[:faulty]
    flags = [f"--byzantine={liar}=equivocate:from=2" for liar in liars]
    result = dflc("up", nodes.folder, "--rounds", 6, *flags)
    assert result.returncode == 0, result.stderr
    history = nodes.history(set(range(count)) - set(liars))
    assert len({line["model"] for line in history}) == len(history) == 6
    assert history[0]["excluded"] == []
    assert history[-1]["excluded"] == liars
    assert history[-1]["model"][:12] in result.stdout
    for line in history:
        assert len(line["subset"]) >= count - faulty
        assert all(line["weights"][liar] == line["trust"][liar] == 0 for liar in line["excluded"])


@pytest.mark.parametrize(
    "settings",
    [
        ("task.megabytes=3",),
        ("task.megabytes=3", "broadcast=coded", "codec=int16", "ordering=fifo"),
        ("waiting=synchronized", "site.seconds=0.1"),
        ("waiting=none",),
    ],
)
def test_a_fault_free_run_learns_and_logs_no_warning(cluster, settings):
    nodes = cluster(4, *settings)
    nodes.start(None, "--rounds", 6)
    assert nodes.statuses() == [0] * 4
    assert len(nodes.history()) == 6
    assert [nodes.alarms(i) for i in range(4)] == [[]] * 4
    losses = [line["metrics"]["loss"] for line in nodes.lines(0) if "metrics" in line]
    assert losses[-1] < losses[0]
    assert not list(nodes.home(0).glob("blobs/draft*"))


def test_nodes_start_in_any_order_and_by_name(cluster):
    nodes = cluster(4, "grace.join=100", "grace.floor=30", hosts="localhost,::1,[::1],127.0.0.1")
    for index in (2, 0, 3, 1):
        nodes.start([index], "--rounds", 2)
        nodes.wait(lambda index=index: "starts after" in nodes.log(index), "the start")
    assert nodes.statuses() == [0] * 4
    assert [line["subset"] for line in nodes.history()] == [[0, 1, 2, 3]] * 2


def test_a_larger_number_of_rounds_continues(cluster):
    nodes = cluster(4)
    for rounds in (10, 10, 20):
        nodes.start(None, "--rounds", rounds)
        assert nodes.statuses() == [0] * 4
        assert [nodes.round(i) for i in range(4)] == [rounds] * 4
    assert nodes.history()[-1]["excluded"] == []


def test_a_node_that_starts_after_the_others_have_finished_also_exits_zero(cluster):
    nodes = cluster(4, "grace.join=0", "linger=100")
    nodes.start([0, 1, 2], "--rounds", 8)
    nodes.reach(8, [0, 1, 2])
    nodes.start([3], "--rounds", 8)
    assert nodes.statuses() == [0] * 4
    assert len(nodes.history()) == 8
    assert "time" not in nodes.lines(3)[3]


def test_metrics_show_the_last_final_round(cluster):
    nodes = cluster(4, "linger=100", "grace.join=0")
    nodes.start([0, 1, 2], "--rounds", 3)
    nodes.reach(3, [0, 1, 2])
    last = nodes.lines(1)[-1]
    assert nodes.metric(1, "dflc_round") == 3
    assert nodes.metric(1, "dflc_model_hash") == int(last["model"][:12], 16)
    assert nodes.metric(1, "dflc_task_metric", name="loss") == last["metrics"]["loss"]
    assert [nodes.metric(1, "dflc_peer_connected", peer=i) for i in range(4)] == [1, 1, 1, 0]
    listed = re.findall(r"`(dflc_\w+?)(?:_total)?`", (DOCS / "monitoring.md").read_text())
    served = {family.name for family in nodes.scrape(1)}
    assert {re.sub(r"_created$|(?<=dflc_process).*", "", name) for name in served} == set(listed)
    assert set(last["seconds"]) == {"train", "consensus", "aggregate"}


def test_the_fusion_network_trains_and_its_export_loads_into_torch(cluster, tmp_path):
    nodes = cluster(4, "site.steps=8", task="fusion")
    assert dflc("up", nodes.folder, "--rounds", 3, "--byzantine", "3=nan").returncode == 0
    assert {tuple(line["subset"]) for line in nodes.history([0, 1, 2])} == {(0, 1, 2)}
    assert dflc("export", nodes.home(0), tmp_path / "model.safetensors").returncode == 0
    network = PaperNetwork().eval()
    network.load_state_dict(load_file(tmp_path / "model.safetensors"))

    reports, states, _ = generate(table_rows()["k=30%"], 1000)
    decided = network(torch.from_numpy(reports)).detach().numpy() > 0.5
    assert (decided != states).mean() < 0.15
    assert (Model.load(tmp_path / "model.safetensors").decide(reports) != decided).mean() < 0.001
    assert nodes.lines(0)[-1]["metrics"]["ber"] < 0.25
